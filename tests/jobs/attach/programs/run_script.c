/* A library for the tests of injection. It runs the script that follows it in its file. */
#include <stdbool.h>
#include <unistd.h>

int Py_IsInitialized(void), PyGILState_Check(void), PyGILState_Ensure(void), PyRun_SimpleString(const char *);
void PyGILState_Release(int);

__attribute__((constructor, destructor)) static void check_gil(void)
{
    if (Py_IsInitialized() && !PyGILState_Check())
        (void)!write(1, "without the GIL\n", 16);
}

bool hg_serve_attach(int descriptor)
{
    char script[4096];
    ssize_t length = pread(descriptor, script, sizeof script, lseek(descriptor, 0, SEEK_END) - sizeof script);
    close(descriptor);
    if (length > 0 && Py_IsInitialized()) {
        int state = PyGILState_Ensure();
        PyRun_SimpleString(script);
        PyGILState_Release(state);
    }
    return true;
}
