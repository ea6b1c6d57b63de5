/* An MPI library that says of itself what the variable VERSION holds, and a program that uses it. */
#include <stdlib.h>
#include <string.h>

int PMPI_Get_library_version(char *text, int *length);

#ifdef LIBRARY
int PMPI_Get_library_version(char *text, int *length) {
    *length = strlen(strcpy(text, getenv("VERSION")));
    return 0;
}
#else
int main(void) {
    char text[256];
    return PMPI_Get_library_version(text, &(int){0}) || !strstr(getenv("LD_PRELOAD"), "/mpich/");
}
#endif
