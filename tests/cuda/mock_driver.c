// A libcuda with two devices that runs nothing, and prints what it is asked.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SAY(...) (printf(__VA_ARGS__), fflush(stdout), 0)

static uintptr_t current;

int cuInit(unsigned flags) { return getenv("MOCK_HAS_NO_DEVICE") ? 100 : 0; }
int cuGetExportTable(const void** table, const void* id) { return 500; }  // NVRTC asks
int cuDeviceGet(int* device, int index) { return *device = index, index < 2 ? 0 : 101; }
int cuDevicePrimaryCtxRetain(uintptr_t* context, int device) { return *context = 40 + device, 0; }
int cuCtxPushCurrent(uintptr_t context) { return current ? 1 : (current = context, 0); }
int cuCtxPopCurrent(uintptr_t* context) { return *context = current, current = 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return *value = attribute == 75 ? 8 + device : 0, attribute == 75 || attribute == 76 ? 0 : 1;
}

int cuModuleLoadData(uintptr_t* module, const unsigned char* image) {
  *module = current + 100;
  // The architecture is in the ELF header's flags. CUDA 13 has moved it by one byte.
  int architecture = image[image[8] > 7 ? 49 : 48];
  return memcmp(image, "\177ELF", 4) ? 200 : SAY("load sm_%d in %lu\n", architecture, current);
}

int cuModuleGetFunction(uintptr_t* function, uintptr_t module, const char* name) {
  return *function = module + 100, strcmp(name, "kernel") ? 500 : 0;
}

int cuLaunchKernel(uintptr_t function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, uintptr_t stream,
                   uintptr_t** arguments, void* extra) {
  if (extra || shared) return 1;
  return SAY("launch %lu in %lu: %u,%u,%u of %u,%u,%u on %lu, from %lu to %lu\n", function, current,
             x, y, z, block_x, block_y, block_z, stream, arguments[0][0], arguments[0][1]);
}

int cuGetProcAddress_v2(const char* name, void** address, int version, uint64_t flags, int* status) {
  *address = NULL;
#define OFFER(function) if (!strcmp(name, #function)) *address = function;
  OFFER(cuInit) OFFER(cuDeviceGet) OFFER(cuDeviceGetAttribute) OFFER(cuDevicePrimaryCtxRetain)
  OFFER(cuCtxPushCurrent) OFFER(cuCtxPopCurrent) OFFER(cuModuleLoadData) OFFER(cuModuleGetFunction)
  OFFER(cuLaunchKernel)
  if (!strcmp(name, "cuGetProcAddress")) *address = cuGetProcAddress_v2;  // older bindings ask
  return 0;
}
