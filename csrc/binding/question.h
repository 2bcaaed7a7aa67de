// A call that is asked about, and not run. _C.ask() calls an operation's own Python function with a question
// in place of its stream, so the call takes its usual way, and no operation needs code to explain itself.
#pragma once

#include "binding/errors.h"
#include "core/text.h"
#include "ops/recording.h"

typedef struct {
    PyObject *stream;   // the call's own
    const char *target; // or null for the tensors' device
    bool lists_launches;
    // The answer.
    Text plan, key;
    int64_t workspace_bytes;
    Recording recording;
} Question;

// The plan in words of an operation that has nothing to choose. `question` may be null.
void describe_plain_call(Question *question, const char *name, const Target *target);

// Null if `stream` is anything else.
Question *question_in(PyObject *stream);
