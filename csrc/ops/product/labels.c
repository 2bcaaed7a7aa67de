// Labels the axes of gemm's operands as torch.matmul pairs them, and those of contract's as its equation
// does.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "core/integers.h"
#include "ops/product/product.h"

// Letters are labelled in ASCII's order, and the axes that broadcast after them, from the last one.
enum { LETTERS = 52, FIRST_BROADCAST = LETTERS };

static int label_of(char letter) { return letter >= 'a' ? 26 + letter - 'a' : letter - 'A'; }
static char letter_of(int label) { return (char)(label >= 26 ? 'a' + label - 26 : 'A' + label); }

static void label_broadcast(int *labels, int count) {
    for (int i = 0; i < count; i++) labels[i] = FIRST_BROADCAST + count - 1 - i;
}

// An axis of size 1 stretches to the other operand's. Returns a label whose sizes clash, or NO_LABEL.
static int find_sizes(ProductCall *call) {
    for (int label = 0; label < MAX_LABELS; label++) call->sizes[label] = -1;
    for (int term = TERM_A; term <= TERM_B; term++)
        for (int axis = 0; axis < call->terms[term]->rank; axis++) {
            const int label = call->labels[term][axis];
            const int64_t size = call->terms[term]->shape[axis], known = call->sizes[label];
            if (size != known && size != 1 && known != -1 && known != 1) return label;
            if (known == -1 || known == 1) call->sizes[label] = size;
        }
    return NO_LABEL;
}

bool label_matmul(ProductCall *call, Error *error) {
    enum { OF_ROWS, OF_K, OF_COLUMNS };
    const Tensor *a = call->terms[TERM_A], *b = call->terms[TERM_B];
    if (!a->rank || !b->rank)
        return FAIL(error, VALUE_ERROR, "%s has shape [], but must have an axis or more",
                    a->rank ? "b" : "a");
    const int a_batch = (int)larger(a->rank - 2, 0), b_batch = (int)larger(b->rank - 2, 0);
    if (a->shape[a->rank - 1] != b->shape[b_batch])
        return FAIL(error, VALUE_ERROR,
                    "b has shape %s, but must be [%" PRId64 "] or [..., %" PRId64 ", N] for a of shape %s",
                    shape_text(b).chars, a->shape[a->rank - 1], a->shape[a->rank - 1], shape_text(a).chars);
    call->result_rank = (int)larger(a_batch, b_batch);
    label_broadcast(call->labels[TERM_A], a_batch);
    label_broadcast(call->labels[TERM_B], b_batch);
    label_broadcast(call->labels[TERM_OUT], call->result_rank);
    call->labels[TERM_A][a->rank - 1] = call->labels[TERM_B][b_batch] = OF_K;
    if (a->rank > 1) call->labels[TERM_A][a_batch] = call->labels[TERM_OUT][call->result_rank++] = OF_ROWS;
    if (b->rank > 1)
        call->labels[TERM_B][b_batch + 1] = call->labels[TERM_OUT][call->result_rank++] = OF_COLUMNS;
    return find_sizes(call) == NO_LABEL ||
           FAIL(error, VALUE_ERROR,
                "a has shape %s and b %s, but all before their last two axes must broadcast",
                shape_text(a).chars, shape_text(b).chars);
}

// One of an equation's three lists of subscripts.
typedef struct {
    int labels[MAX_RANK], count;
    int ellipsis; // the letters before it, or -1 if there is none
} Subscripts;

// Stops at a comma, an arrow or the end.
static bool read_subscripts(const char **text, const char *equation, Subscripts *list, Error *error) {
    list->count = 0;
    list->ellipsis = -1;
    for (; **text && **text != ',' && !after_prefix(*text, "->"); ++*text) {
        const char next = **text;
        if (isascii(next) && isspace(next)) continue;
        if (after_prefix(*text, "...") && list->ellipsis < 0) {
            list->ellipsis = list->count;
            *text += 2;
        } else if (isascii(next) && isalpha(next) && list->count < MAX_RANK) {
            list->labels[list->count++] = label_of(next);
        } else {
            return FAIL(error, VALUE_ERROR,
                        "equation is '%.80s', but at byte %d must have a letter from a to z or A to Z; each "
                        "operand, and the result, may have one '...' and 64 letters",
                        equation, (int)(*text - equation));
        }
    }
    return true;
}

static void spell_out(const Subscripts *list, int broadcast, int *labels) {
    const int before = list->ellipsis < 0 ? list->count : list->ellipsis;
    memcpy(labels, list->labels, (size_t)before * sizeof *labels);
    label_broadcast(labels + before, broadcast);
    memcpy(labels + before + broadcast, list->labels + before,
           (size_t)(list->count - before) * sizeof *labels);
}

// A letter that an operand repeats takes a diagonal.
static bool label_operand(ProductCall *call, int term, const Subscripts *list, int *broadcast, Error *error) {
    const Tensor *tensor = call->terms[term];
    const int left = tensor->rank - list->count, *labels = call->labels[term];
    if (left < 0 || (left > 0 && list->ellipsis < 0))
        return FAIL(error, VALUE_ERROR, "%s has shape %s, but equation '%.80s' gives it %d axes%s",
                    tensor->name, shape_text(tensor).chars, call->equation, list->count,
                    list->ellipsis < 0 ? "" : " or more");
    spell_out(list, left, call->labels[term]);
    *broadcast = (int)larger(*broadcast, left);
    for (int axis = 0; axis < tensor->rank; axis++)
        for (int other = 0; other < axis; other++)
            if (labels[axis] == labels[other] && tensor->shape[axis] != tensor->shape[other])
                return FAIL(error, VALUE_ERROR,
                            "%s has shape %s, but the axes that equation '%.80s' calls %c must be equal",
                            tensor->name, shape_text(tensor).chars, call->equation, letter_of(labels[axis]));
    return true;
}

static int count_label(const Subscripts *list, int label) {
    int count = 0;
    for (int i = 0; i < list->count; i++) count += list->labels[i] == label;
    return count;
}

// With no arrow, the result has what is broadcast, and then the letters that appear once.
static bool find_result(const char *text, const char *equation, Subscripts *lists, Error *error) {
    Subscripts *result = &lists[TERM_OUT];
    if (!*text) {
        result->count = result->ellipsis = 0;
        for (int label = 0; label < LETTERS; label++)
            if (count_label(&lists[TERM_A], label) + count_label(&lists[TERM_B], label) == 1)
                result->labels[result->count++] = label;
        return true;
    }
    text += strlen("->");
    if (!read_subscripts(&text, equation, result, error)) return false;
    if (*text) return FAIL(error, VALUE_ERROR, "equation is '%.80s', but must have one result", equation);
    for (int i = 0; i < result->count; i++) {
        const int label = result->labels[i];
        if (count_label(result, label) > 1 ||
            !(count_label(&lists[TERM_A], label) + count_label(&lists[TERM_B], label)))
            return FAIL(error, VALUE_ERROR,
                        "equation is '%.80s', but %c must appear in an operand, and only once in the result",
                        equation, letter_of(label));
    }
    return true;
}

bool label_equation(ProductCall *call, Error *error) {
    const char *text = call->equation;
    Subscripts lists[TERM_OUT + 1];
    if (!read_subscripts(&text, call->equation, &lists[TERM_A], error)) return false;
    const bool has_second = *text == ',';
    text += has_second;
    if (has_second && !read_subscripts(&text, call->equation, &lists[TERM_B], error)) return false;
    if (!has_second || *text == ',')
        return FAIL(error, VALUE_ERROR, "equation is '%.80s', but must have two operands, as in 'ik,kj->ij'",
                    call->equation);
    int broadcast = 0;
    if (!find_result(text, call->equation, lists, error) ||
        !label_operand(call, TERM_A, &lists[TERM_A], &broadcast, error) ||
        !label_operand(call, TERM_B, &lists[TERM_B], &broadcast, error))
        return false;
    if (lists[TERM_OUT].ellipsis < 0) broadcast = 0; // those axes are then summed
    call->result_rank = lists[TERM_OUT].count + broadcast;
    if (call->result_rank > MAX_RANK)
        return FAIL(error, VALUE_ERROR, "the result would have %d axes, but may have %d at most",
                    call->result_rank, MAX_RANK);
    spell_out(&lists[TERM_OUT], broadcast, call->labels[TERM_OUT]);
    const int clash = find_sizes(call);
    if (clash == NO_LABEL) return true;
    const char letter[] = {letter_of(clash % LETTERS), 0};
    return FAIL(error, VALUE_ERROR,
                "a has shape %s and b %s, but in equation '%.80s' their axes %s must be equal, or 1",
                shape_text(call->terms[TERM_A]).chars, shape_text(call->terms[TERM_B]).chars, call->equation,
                clash < LETTERS ? letter : "...");
}
