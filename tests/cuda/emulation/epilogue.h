// What runtime.cpp needs to know about the kernel above.

extern "C" char __start_emulated_shared[], __stop_emulated_shared[];

extern "C" {
void enter(const Call* call) { kernel(*call); }
extern const unsigned long long facts[];
const unsigned long long facts[] = {
    sizeof(Call),
    MOST_THREADS,
    (unsigned long long)__start_emulated_shared,
    (unsigned long long)__stop_emulated_shared,
};
}
