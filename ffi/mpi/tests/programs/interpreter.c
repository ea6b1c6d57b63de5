/* Runs the main function of a library, which it loads as Python does an extension. It has no MPI. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv) {
    if (dlsym(RTLD_DEFAULT, "MPI_Barrier") != NULL) return 3;
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), "main");
    return run(argc - 1, argv + 1);
}
