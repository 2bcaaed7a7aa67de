#include "binding/question.h"

#include <stdlib.h>

#include "binding/binding.h"

static const char *const OPEN = "amdkern.question";

Question *question_in(PyObject *stream) {
    return PyCapsule_IsValid(stream, OPEN) ? PyCapsule_GetPointer(stream, OPEN) : NULL;
}

void describe_plain_call(Question *question, const char *name, const Target *target) {
    if (question) append(&question->plan, "%s on %s", name, target->name);
}

static PyObject *tuple_of_launch(const RecordedLaunch *launch) {
    const int *tile = launch->tile;
    return Py_BuildValue("sLiNi", launch->kernel, (long long)launch->workgroups, launch->waves,
                         tile[0] ? Py_BuildValue("iii", tile[0], tile[1], tile[2]) : Py_NewRef(Py_None),
                         launch->splits);
}

// None if there were too many.
static PyObject *list_of_launches(const Recording *recording) {
    if (recording->has_overflowed) Py_RETURN_NONE;
    PyObject *list = PyList_New(recording->count);
    for (int i = 0; list && i < recording->count; i++) {
        PyObject *launch = tuple_of_launch(&recording->launches[i]);
        if (!launch || PyList_SetItem(list, i, launch) < 0) Py_CLEAR(list);
    }
    return list;
}

// Returns what the function does.
static PyObject *put_question(Question *question, PyObject *function, PyObject *args, PyObject *kwargs) {
    PyObject *capsule = PyCapsule_New(question, OPEN, NULL), *keywords = capsule ? PyDict_Copy(kwargs) : NULL;
    PyObject *result = keywords && PyDict_SetItemString(keywords, "stream", capsule) == 0
                           ? PyObject_Call(function, args, keywords)
                           : NULL;
    if (capsule) PyCapsule_SetName(capsule, NULL); // a traceback may keep it after the question is gone
    Py_XDECREF(keywords);
    Py_XDECREF(capsule);
    return result;
}

PyObject *py_ask(PyObject *module, PyObject *arguments) {
    PyObject *function = NULL, *args = NULL, *kwargs = NULL, *target = NULL;
    int lists_launches = 0;
    if (!PyArg_ParseTuple(arguments, "OO!O!Op", &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs,
                          &target, &lists_launches))
        return NULL;
    PyObject *stream = PyDict_GetItemString(kwargs, "stream");
    Question question = {.stream = stream ? stream : Py_None, .lists_launches = lists_launches};
    if (!optional_text(target, "target", &question.target)) return NULL;
    PyObject *result = put_question(&question, function, args, kwargs);
    if (!result && question.recording.has_overflowed) { // the plan is still of use
        PyErr_Clear();
        result = Py_NewRef(Py_None);
    }
    PyObject *answer = result
                           ? Py_BuildValue("sLsNN", question.plan.chars, (long long)question.workspace_bytes,
                                           question.key.chars, list_of_launches(&question.recording), result)
                           : NULL;
    free(question.recording.launches);
    return answer;
}
