// The tensors of one call: borrowed from Python through DLPack, and given back together at its end.
#pragma once

#include "binding/library.h"
#include "binding/question.h"
#include "core/tensor.h"
#include "ops/queue.h"

enum { MAX_OPERANDS = 16 };

typedef struct {
    Tensor tensor;
    Library library;
    PyObject *object;                    // owned
    DLManagedTensorVersioned *versioned; // at most one of these two, whose deleter is owed
    DLManagedTensor *legacy;
    const void *meta_storage; // null unless it is a meta tensor
} Borrowed;

typedef struct {
    Borrowed all[MAX_OPERANDS]; // the first decides the call's library, device and stream
    int count;
    PyObject *stream_object; // an int, owned; null where there is no stream
    void *stream;
    bool is_watched;    // by autograd
    Question *question; // null unless the call is only asked about
} Operands;

typedef enum { INPUT, OPTIONAL_INPUT, OPTIONAL_OUTPUT, NEW_RESULT } Role;

// Starts with the first argument. `stream` is an integer handle, None for its library's current stream,
// or a question. release_operands() is due whether or not this succeeds.
bool borrow_first(Operands *operands, PyObject *object, const char *name, PyObject *stream,
                  const Tensor **tensor);

// `*tensor` is null for an optional argument that is None.
bool borrow(Operands *operands, PyObject *object, const char *name, Role role, const Tensor **tensor);

// Once all inputs are borrowed: where the call runs, or for a question, a queue that records.
bool open_queue_for(Operands *operands, Queue *queue);

// Whether the operation's run is due. A question needs it only for a GPU's launches.
static inline bool needs_run(const Operands *operands, const Queue *queue) {
    return !operands->question || (operands->question->lists_launches && !is_on_cpu(queue));
}

// Has the first argument's library allocate a tensor like `wanted`. A question's is only imagined.
bool borrow_new(Operands *operands, const Tensor *wanted, const Tensor **tensor);

// The same for kernels that write whole rows of 16 bytes, which someone else's allocator need not allow.
bool borrow_new_in_pieces(Operands *operands, const Tensor *wanted, const Tensor **tensor);

// The same for bytes that stay the call's stream's until its work is done, even once given back.
bool borrow_scratch(Operands *operands, int64_t bytes, const Tensor **tensor);

// A new reference to the object behind a borrowed tensor.
PyObject *object_of(const Tensor *tensor);

// Tells a tensor's library that it changed in place.
bool note_written(const Tensor *tensor);

void release_operands(Operands *operands);
