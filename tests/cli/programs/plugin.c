// A library that calls back from a function with the name and the frame size that its build gives it.
__attribute__((noinline)) void NAME(void (*launch)(void)) {
    volatile char frame[BYTES];
    frame[0] = 1;
    launch();
    frame[1] = frame[0];
}

void enter(void (*launch)(void)) { NAME(launch); }
