// What the binding knows of the library behind a type of tensor. python/amdkern/_api/libraries.py holds
// the parts that differ between libraries.
#pragma once

#include "binding/errors.h"

#include "core/tensor.h"

typedef struct {
    PyObject *adapter;                 // a libraries.Library; owned
    const DLPackExchangeAPI *exchange; // DLPack's C interface, where the type has it
} Library;

// The names of the adapter's methods, interned once.
typedef struct {
    PyObject *readable, *writable, *export, *empty, *scratch, *stream, *note_written, *diagnose,
        *describe_meta;
} AdapterMethods;
extern AdapterMethods adapter_methods;

bool init_libraries(void);

// Fails with a TypeError that names the argument if `object` is no tensor.
bool library_of(PyObject *object, const char *name, Library *library);

// These ask the adapter, and then the exchange table if the adapter leaves the answer to it.
PyObject *library_stream(const Library *library, PyObject *tensor, Place place); // an int
PyObject *library_empty(const Library *library, PyObject *like, const Tensor *wanted);
PyObject *library_scratch(const Library *library, PyObject *like, const Tensor *wanted, PyObject *stream);
