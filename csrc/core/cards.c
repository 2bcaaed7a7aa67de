#include "core/cards.h"

#include <string.h>

#include "core/text.h"

typedef struct {
    const char *name, *chip;
    int units;
} Card;

static const Card cards[] = {
#define CARD(...) {__VA_ARGS__},
#include "core/cards.def"
#undef CARD
};

// Makers, brands and form factors, none of which changes the chip or its count of units.
static const char *const FILLER_WORDS =
    "amd nvidia instinct radeon tm pro ai graphics gpu oam mcm ac mba vf hf "
    "dual slot lp sxm sxm5 nvl hbm3 hbm3e";

// In ASCII, whatever the locale.
static Text lower_case(const char *name) {
    Text text = {""};
    append(&text, "%s", name);
    for (char *letter = text.chars; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
    return text;
}

static bool is_filler(const char *word) {
    const char *unit = word + strspn(word, "0123456789");
    return has_word(FILLER_WORDS, word) || (unit != word && strcmp(unit, "gb") == 0);
}

// What all spellings of a card share: "AMD Radeon RX 7900 XTX" and "rx7900-xtx" are both "7900xtx".
static Text model_of(const char *name) {
    const Text lower = lower_case(name);
    // As in "Aqua Vanjaram [Instinct MI300X]" and "Ryzen AI 9 HX 370 w/ Radeon 890M".
    const char *bracket = strchr(lower.chars, '['), *with = strstr(lower.chars, " w/");
    Text model = {""};
    for (const char *at = bracket ? bracket : with ? with + strlen(" w/") : lower.chars; *at;) {
        const size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789");
        Text word = {""};
        append(&word, "%.*s", (int)length, at);
        const char *without_rx = after_prefix(word.chars, "rx");
        if (length && !is_filler(word.chars)) append(&model, "%s", without_rx ? without_rx : word.chars);
        at += length ? length : 1;
    }
    return model;
}

static const Card *card_named(const char *name) {
    const Text model = model_of(name);
    for (const Card *card = cards; card < cards + sizeof cards / sizeof *cards; card++)
        if (strcmp(model_of(card->name).chars, model.chars) == 0) return card;
    return NULL;
}

// A target or a chip, perhaps with its features as torch prints them: "gfx942:sramecc+:xnack-".
static const Target *target_named(const char *name) {
    Text chip = lower_case(name);
    chip.chars[strcspn(chip.chars, ":")] = '\0';
    for (const Target *target = gpu_targets; target < gpu_targets + gpu_target_count; target++)
        if (strcmp(target->name, chip.chars) == 0 || target_serves(target, chip.chars)) return target;
    return NULL;
}

static bool refuse_name(const char *name, Error *error) {
    Text targets = {"cpu"}, models = {""};
    for (int i = 0; i < gpu_target_count; i++) append(&targets, ", %s", gpu_targets[i].name);
    for (size_t i = 0; i < sizeof cards / sizeof *cards; i++)
        append(&models, "%s%s", i ? ", " : "", cards[i].name);
    return FAIL(error, VALUE_ERROR, "target is '%.64s', but must be one of %s; or one of these cards: %s",
                name, targets.chars, models.chars);
}

bool named_device(const char *name, Device *device, Error *error) {
    const Target *target = target_named(name);
    const Card *card = target ? NULL : card_named(name);
    if (card) target = target_named(card->chip);
    if (!target) return refuse_name(name, error);
    *device =
        (Device){target, card ? card->units : target->typical_units, MAX_GRID, BUFFER_REACH, false, false};
    return true;
}
