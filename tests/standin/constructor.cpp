// A library whose constructor runs the workload's ops, and so holds the loader's lock meanwhile.
#include "driver/driver.h"

__attribute__((constructor)) static void on_load() { standin::driver::in_constructor(); }
