// Prints what `python/layout.rs` must say of the Python whose headers this is compiled against.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define OFFSET(name, type, member) VALUE(name, offsetof(type, member))

// The lowest bit that a field of a string's state has.
#define STATE_BIT(name, field)                     \
    do {                                           \
        PyASCIIObject text = {0};                  \
        unsigned bits;                             \
        text.state.field = 1;                      \
        memcpy(&bits, &text.state, sizeof bits);   \
        VALUE(name, __builtin_ctz(bits));          \
    } while (0)

int main(void) {
    OFFSET(runtime_interpreters, _PyRuntimeState, interpreters.head);
    OFFSET(interpreter_next, PyInterpreterState, next);
    OFFSET(thread_next, PyThreadState, next);
    OFFSET(thread_handle, PyThreadState, thread_id);
    OFFSET(code_name, PyCodeObject, co_name);
    OFFSET(code_file, PyCodeObject, co_filename);
    OFFSET(code_first_line, PyCodeObject, co_firstlineno);
    OFFSET(code_arguments, PyCodeObject, co_argcount);
    OFFSET(object_type, PyObject, ob_type);
    OFFSET(object_size, PyVarObject, ob_size);
    OFFSET(type_name, PyTypeObject, tp_name);
    OFFSET(cell_value, PyCellObject, ob_ref);
    OFFSET(tuple_items, PyTupleObject, ob_item);
    OFFSET(bytes_data, PyBytesObject, ob_sval);
    OFFSET(string_length, PyASCIIObject, length);
    OFFSET(string_state, PyASCIIObject, state);
    STATE_BIT(string_kind_bit, kind);
    STATE_BIT(string_compact_bit, compact);
    STATE_BIT(string_ascii_bit, ascii);
    VALUE(string_ascii_data, sizeof(PyASCIIObject));
    VALUE(string_wide_data, sizeof(PyCompactUnicodeObject));

#if PY_MINOR_VERSION == 9
    OFFSET(code_lines, PyCodeObject, co_lnotab);
#else
    OFFSET(code_lines, PyCodeObject, co_linetable);
#endif

#if PY_MINOR_VERSION <= 10
    OFFSET(interpreter_threads, PyInterpreterState, tstate_head);
    OFFSET(thread_frame, PyThreadState, frame);
    OFFSET(frame_previous, PyFrameObject, f_back);
    OFFSET(frame_code, PyFrameObject, f_code);
    OFFSET(frame_instruction, PyFrameObject, f_lasti);
    OFFSET(frame_locals, PyFrameObject, f_localsplus);
    OFFSET(code_full_name, PyCodeObject, co_name);
    OFFSET(code_variables, PyCodeObject, co_varnames);
    OFFSET(code_cells, PyCodeObject, co_cellvars);
    OFFSET(code_local_count, PyCodeObject, co_nlocals);
#else
    OFFSET(interpreter_threads, PyInterpreterState, threads.head);
    OFFSET(thread_id, PyThreadState, native_thread_id);
    OFFSET(frame_previous, _PyInterpreterFrame, previous);
    OFFSET(frame_owner, _PyInterpreterFrame, owner);
    OFFSET(frame_locals, _PyInterpreterFrame, localsplus);
    OFFSET(code_full_name, PyCodeObject, co_qualname);
    OFFSET(code_variables, PyCodeObject, co_localsplusnames);
    OFFSET(code_first_traceable, PyCodeObject, _co_firsttraceable);
    OFFSET(code_instructions, PyCodeObject, co_code_adaptive);
#endif

#if PY_MINOR_VERSION <= 11
    OFFSET(runtime_gil, _PyRuntimeState, ceval.gil);
#else
    OFFSET(interpreter_gil, PyInterpreterState, ceval.gil);
    OFFSET(code_version, PyCodeObject, co_version);
#endif

#if PY_MINOR_VERSION >= 13
    OFFSET(thread_frame, PyThreadState, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_executable);
    OFFSET(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
    OFFSET(thread_frame, PyThreadState, cframe);
    OFFSET(c_frame_current, _PyCFrame, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_code);
    OFFSET(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif

#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    OFFSET(frame_copy_index, _PyInterpreterFrame, tlbc_index);
    OFFSET(code_copies, PyCodeObject, co_tlbc);
#endif
    return 0;
}
