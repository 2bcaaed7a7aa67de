// HIP's module calls over a bare driver queue, for use under an ISA simulator only. It stands in for
// libamdhip64 where the HIP runtime at hand is older than the simulated chip or its code objects.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

enum { PAGE = 4096, DOORBELL_BYTES = 2 * PAGE, RING_SLOTS = 64, QUEUE_TYPE_AQL = 2, INVALID_PACKET = 1 };

// The AQL kernel dispatch packet.
typedef struct {
    _Atomic uint32_t header_and_setup;
    uint16_t block[3], reserved0;
    uint32_t grid[3], scratch_bytes, lds_bytes;
    uint64_t kernel, kernarg, reserved1, signal;
} Packet;

// Linux's kfd_ioctl_create_queue_args.
typedef struct {
    uint64_t ring, write_index, read_index, doorbell_offset;
    uint32_t ring_bytes, gpu_id, type, percentage, priority, id;
    uint64_t unused[5];
} CreateQueue;
#define CREATE_QUEUE _IOWR('K', 2, CreateQueue)

typedef struct {
    uint32_t lds_bytes, scratch_bytes, kernarg_bytes;
} KernelDescriptor;

typedef struct {
    char *base;
    size_t bytes;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const char *names;
} Module;

static Packet *ring;
static _Atomic uint64_t *doorbell, *write_index;
static long lds_limit;

static void *pages(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    return memory;
}

// A number from the simulated GPU's topology node: the whole file, or the value after `key`.
static long topology(const char *file, const char *key) {
    char path[128], text[PAGE] = {0};
    snprintf(path, sizeof path, "/sys/devices/virtual/kfd/kfd/topology/nodes/1/%s", file);
    FILE *in = fopen(path, "r");
    if (!in) return -1;
    const size_t length = fread(text, 1, sizeof text - 1, in);
    fclose(in);
    const char *at = length ? strstr(text, key) : NULL;
    return at ? strtol(at + strlen(key), NULL, 10) : -1;
}

static void create_queue(void) {
    // Real hardware would fault on the unmapped host pointers used here.
    const int kfd = dlsym(RTLD_DEFAULT, "rj_vm_create") ? open("/dev/kfd", O_RDWR) : -1;
    if (kfd < 0) return;
    char *queue = pages(PAGE); // amd_queue_t: the write index is at byte 56, the read index at 128
    ring = pages(RING_SLOTS * sizeof *ring);
    for (int i = 0; i < RING_SLOTS; i++) ring[i].header_and_setup = INVALID_PACKET;
    write_index = (_Atomic uint64_t *)(queue + 56);
    CreateQueue args = {.ring = (uintptr_t)ring,
                        .ring_bytes = RING_SLOTS * sizeof *ring,
                        .write_index = (uintptr_t)write_index,
                        .read_index = (uintptr_t)(queue + 128),
                        .gpu_id = (uint32_t)topology("gpu_id", ""),
                        .type = QUEUE_TYPE_AQL,
                        .percentage = 100};
    if (ioctl(kfd, CREATE_QUEUE, &args)) return;
    const uint64_t within = args.doorbell_offset % DOORBELL_BYTES;
    char *bells = mmap(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, kfd,
                       (off_t)(args.doorbell_offset - within));
    if (bells != MAP_FAILED) doorbell = (_Atomic uint64_t *)(bells + within);
    lds_limit = topology("properties", "lds_size_in_kb ") * 1024;
}

HipStatus hipGetDeviceCount(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_queue);
    *count = doorbell != NULL;
    return doorbell ? HIP_OK : standin_fail(HIP_NO_DEVICE, "hipkfd runs only under rocjitsu");
}

HipStatus hipGetDevicePropertiesR0600(HipProperties *properties, int device) {
    const long version = topology("properties", "gfx_target_version ");
    *properties = (HipProperties){
        .name = "rocjitsu through hipkfd", .maxGridSize = {INT32_MAX, 65536, 65536}, .asicRevision = 1};
    properties->multiProcessorCount =
        (int)(topology("properties", "\nsimd_count ") / topology("properties", "simd_per_cu "));
    // STANDIN_CHIPS makes the chip pass for a sibling, which the generic targets serve.
    const char *sibling = getenv("STANDIN_CHIPS");
    char *name = properties->gcnArchName;
    if (sibling)
        snprintf(name, sizeof properties->gcnArchName, "%s", sibling);
    else
        snprintf(name, sizeof properties->gcnArchName, "gfx%ld%lx%lx", version / 10000, version / 100 % 100,
                 version % 100);
    return HIP_OK;
}

// Takes a bare code object that needs no relocation, and no offload bundle.
HipStatus hipModuleLoadData(void **handle, const void *code_object) {
    const char *image = code_object;
    const Elf64_Ehdr *elf = code_object;
    if (memcmp(image, ELFMAG, SELFMAG) != 0) return standin_fail(HIP_INVALID_IMAGE, "not an ELF file");
    const Elf64_Phdr *segments = (const Elf64_Phdr *)(image + elf->e_phoff);
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + elf->e_shoff);
    size_t end = 0;
    for (int i = 0; i < elf->e_shnum; i++)
        if (sections[i].sh_type == SHT_RELA && sections[i].sh_size)
            return standin_fail(HIP_INVALID_IMAGE, "needs relocation");
    for (int i = 0; i < elf->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD && segments[i].p_vaddr + segments[i].p_memsz > end)
            end = segments[i].p_vaddr + segments[i].p_memsz;

    Module *module = pages(sizeof *module);
    *module = (Module){.base = pages(end + PAGE), .bytes = end + PAGE};
    for (int i = 0; i < elf->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD)
            memcpy(module->base + segments[i].p_vaddr, image + segments[i].p_offset, segments[i].p_filesz);
    for (int i = 0; i < elf->e_shnum; i++) {
        if (sections[i].sh_type != SHT_DYNSYM) continue;
        module->symbols = (const Elf64_Sym *)(module->base + sections[i].sh_addr);
        module->symbol_count = sections[i].sh_size / sizeof(Elf64_Sym);
        module->names = module->base + sections[sections[i].sh_link].sh_addr;
    }
    *handle = module;
    return HIP_OK;
}

HipStatus hipModuleUnload(void *handle) {
    Module *module = handle;
    munmap(module->base, module->bytes);
    munmap(module, sizeof *module);
    return HIP_OK;
}

HipStatus hipModuleGetFunction(void **function, void *handle, const char *name) {
    const Module *module = handle;
    const size_t length = strlen(name);
    for (size_t i = 0; i < module->symbol_count; i++) {
        const char *symbol = module->names + module->symbols[i].st_name;
        if (strncmp(symbol, name, length) != 0 || strcmp(symbol + length, ".kd") != 0) continue;
        *function = module->base + module->symbols[i].st_value;
        return HIP_OK;
    }
    return standin_fail(HIP_NOT_FOUND, "named symbol not found");
}

HipStatus hipModuleLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                unsigned by, unsigned bz, unsigned lds_bytes, void *stream, void **params,
                                void **extra) {
    const KernelDescriptor *kernel = function;
    const void *args = NULL;
    size_t bytes = 0;
    if (!standin_arguments(params, extra, &args, &bytes) || bytes > PAGE || !(gx && gy && gz) ||
        bx * by * bz > 1024 || kernel->lds_bytes + lds_bytes > lds_limit)
        return standin_fail(HIP_INVALID_VALUE, "invalid argument");

    _Alignas(64) char kernarg[PAGE + 256] = {0};
    const struct {
        uint32_t blocks[3];
        uint16_t block[3];
    } hidden = {{gx, gy, gz}, {bx, by, bz}};
    memcpy(kernarg, args, bytes);
    memcpy(kernarg + (bytes + 7) / 8 * 8, &hidden, sizeof hidden);

    static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&queue_lock);
    // amd_signal_t: kind, value, mailbox. Not on the stack: after it has woken us, the simulator still reads
    // the mailbox's address, and writes there.
    static _Alignas(64) _Atomic int64_t signal[8] = {1};
    signal[1] = 1;
    const uint64_t index = *write_index;
    Packet *packet = &ring[index % RING_SLOTS];
    *packet = (Packet){INVALID_PACKET,
                       {bx, by, bz},
                       0,
                       {gx * bx, gy * by, gz * bz},
                       kernel->scratch_bytes,
                       kernel->lds_bytes + lds_bytes,
                       (uintptr_t)kernel,
                       (uintptr_t)kernarg,
                       0,
                       (uintptr_t)signal};
    // A dispatch in three dimensions, with a barrier, and system-scope acquire and release.
    packet->header_and_setup = 2 | 1 << 8 | 2 << 9 | 2 << 11 | 3 << 16;
    *write_index = index + 1;
    *doorbell = index;
    while (signal[1] > 0) usleep(100);
    pthread_mutex_unlock(&queue_lock);
    return HIP_OK;
}
