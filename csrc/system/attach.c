#include "compat.h"

#include <marshal.h>

#include "attach.h"
#include "process.h"
#include "region.h"
#include "waiting.h"

static HgRequest *own_request;
static struct {
    int count, error;
    const HgCudaContext *contexts;
} at_fork; /* guarded by the GIL */

HgRequest *hg_own_request(void) { return own_request; }

int hg_contexts_at_fork(const HgCudaContext **contexts)
{
    *contexts = at_fork.contexts;
    errno = at_fork.error;
    return at_fork.count;
}

void hg_withdraw(HgRequest *request) { hg_announce(&request->is_withdrawn, 1); }

#ifdef HAVE_FORK

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#define WATCH_SECONDS 0.02  /* within which the child's end is noticed */
#define ANSWER_SECONDS 15.0 /* after which the command is taken for dead */

_Static_assert(sizeof(HgRequest) <= HG_REQUEST_BYTES, "the request must fit in its mapping");

HgRequest *hg_map_request(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return NULL;
    off_t start = status.st_size - HG_REQUEST_BYTES;
    void *request = mmap(NULL, HG_REQUEST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, start);
    return request == MAP_FAILED ? NULL : request;
}

void hg_unmap_request(HgRequest *request) { munmap(request, HG_REQUEST_BYTES); }

/* The sleeps are so short that the child's tick does not take them for a stall. */
void hg_ask_command(void)
{
    HgChannel *channel = &own_request->channel;
    hg_announce(&channel->is_full, 1);
    for (double waited = 0; HG_READ(channel->is_full); waited += HG_POLL_SECONDS) {
        if (waited > ANSWER_SECONDS || HG_READ(own_request->is_withdrawn)) {
            HG_WRITE(channel->complaint, HG_STALLED);
            _exit(1);
        }
        hg_sleep_while(&channel->is_full, 1, HG_POLL_SECONDS);
    }
}

int hg_new_memory_file(void)
{
#ifdef __linux__
    return (int)syscall(SYS_memfd_create, "heapgraph", 0);
#else
    return errno = ENOSYS, -1;
#endif
}

const char *hg_load_library(const char *path) { return dlopen(path, RTLD_NOW) ? NULL : dlerror(); }

/* Tells it as bootstrap.py tells any failure. */
static void tell_exception(HgChannel *channel)
{
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    PyObject *text = PyUnicode_FromFormat("Fheapgraph could not be loaded (%.1000A)", error);
    if (text) {
        channel->length = (uint32_t)PyUnicode_GET_LENGTH(text);
        memcpy(channel->window, PyUnicode_DATA(text), channel->length);
        hg_ask_command();
    }
}

/* They are a copy with Python's own `__import__`, since the job may have replaced that. */
static bool add_builtins(PyObject *namespace)
{
    PyObject *importlib = PyImport_ImportModuleLevel("_frozen_importlib", NULL, NULL, NULL, 0);
    PyObject *import = importlib ? PyObject_GetAttrString(importlib, "__import__") : NULL;
    PyObject *builtins = import ? PyDict_Copy(PyEval_GetBuiltins()) : NULL;
    return builtins && !PyDict_SetItemString(builtins, "__import__", import)
           && !PyDict_SetItemString(namespace, "__builtins__", builtins);
}

/* Runs the command's code as a module, and gives its `main` that module and this library's path. */
static void live_as_child(HgRequest *request)
{
    Dl_info library;
    PyObject *code, *argument;
    own_request = request;
    hg_pause();
    hg_open_region();
    PyObject *pair = PyMarshal_ReadObjectFromString(request->channel.window, request->channel.length);
    PyObject *module = pair && PyArg_ParseTuple(pair, "OO", &code, &argument) ? PyModule_New("") : NULL;
    PyObject *namespace = module ? PyModule_GetDict(module) : NULL;
    if (namespace && add_builtins(namespace) && dladdr(&own_request, &library) && PyEval_EvalCode(code, namespace, namespace))
        PyObject_CallMethod(module, "main", "OO&O", module, PyUnicode_DecodeFSDefault, library.dli_fname, argument);
    if (PyErr_Occurred())
        tell_exception(&request->channel);
    _exit(1);
}

/* A worker that the program forks would have the request for good. */
static void let_children_have(HgRequest *request, bool may_have)
{
#ifdef MADV_DONTFORK
    madvise(request, HG_REQUEST_BYTES, may_have ? MADV_DOFORK : MADV_DONTFORK);
#endif
    (void)request, (void)may_have;
}

/* It needs the GIL, and keeps it while the child asks NVML. */
static void fork_child(HgRequest *request, HgChild *child)
{
    at_fork.count = 0;
    if (request->gpu_seconds > 0) {
        at_fork.count = hg_cuda_contexts(request->gpu_seconds, &at_fork.contexts);
        at_fork.error = errno;
    }
    let_children_have(request, true);
    long pid = hg_fork(child, request->seconds, request->patience);
    if (!pid)
        live_as_child(request);
    request->error = pid < 0 ? errno : 0;
    let_children_have(request, false);
    hg_announce(&request->progress, HG_FORKED);
    if (at_fork.count > 0)
        hg_stand_still(child, request->gpu_seconds);
}

/* It closes the descriptor. */
static HgRequest *take_request(int descriptor)
{
    HgRequest *request = hg_map_request(descriptor);
    close(descriptor);
    if (request) {
        let_children_have(request, false);
        hg_announce(&request->progress, HG_LOADED);
    }
    return request;
}

static void end_request(HgRequest *request)
{
    hg_announce(&request->progress, HG_ENDED);
    hg_unmap_request(request);
}

static void *serve(void *mapping)
{
    HgRequest *request = mapping;
    HgChild child = {&request->channel, 0, 0};
    double deadline = hg_seconds() + request->seconds_to_fork;
    sigset_t all; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    if (Py_IsInitialized() && !hg_is_finalizing()) {
        PyGILState_STATE state = PyGILState_Ensure();
        if (!HG_READ(request->is_withdrawn) && hg_seconds() < deadline)
            fork_child(request, &child);
        PyGILState_Release(state);
    }
    while (!HG_READ(request->is_withdrawn) && hg_is_running(&child))
        hg_sleep_while(&request->is_withdrawn, 0, WATCH_SECONDS);
    hg_end_child(&child);
    request->code = child.code;
    end_request(request);
    return NULL;
}

/* What starter.h calls. It closes the descriptor, and returns whether to unload this library. */
Py_EXPORTED_SYMBOL bool hg_serve_attach(int descriptor)
{
    HgRequest *request = take_request(descriptor);
    if (request)
        serve(request);
    return !hg_is_asking_driver();
}

/* The way in for a script, which can call a library only by making a module of it. Its spec has
 * the path of the request's file. */
static PyObject *start_serving(PyObject *spec, PyModuleDef *definition)
{
    PyObject *path = PyObject_GetAttrString(spec, "loader_state");
    const char *name = path ? PyBytes_AsString(path) : NULL;
    int descriptor = name ? open(name, O_RDWR | O_CLOEXEC) : -1;
    Py_XDECREF(path);
    HgRequest *request = descriptor < 0 ? NULL : take_request(descriptor);
    pthread_t thread;
    if (request && !pthread_create(&thread, NULL, serve, request))
        pthread_detach(thread);
    else if (request)
        end_request(request);
    return name ? PyModule_New(definition->m_name) : NULL;
}

PyMODINIT_FUNC PyInit__attach(void)
{
    static PyModuleDef_Slot slots[] = {{Py_mod_create, (void *)start_serving}, {0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_attach", .m_slots = slots};
    return PyModuleDef_Init(&definition);
}

#else

HgRequest *hg_map_request(int descriptor) { return errno = ENOSYS, NULL; }
void hg_unmap_request(HgRequest *request) {}
void hg_ask_command(void) {}
int hg_new_memory_file(void) { return errno = ENOSYS, -1; }
const char *hg_load_library(const char *path) { return "it cannot be loaded on this system"; }

#endif
