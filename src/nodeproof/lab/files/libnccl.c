/* A stand-in for NCCL that really sums float32 across processes, over TCP through rank 0.
 * Settings: STAND_IN_ADDRESS (where rank 0 listens), STAND_IN_NCCL_VERSION, and STAND_IN_FAULT=KIND:RANK, where KIND
 * is wrong, wrong-later (from the second call), wrong-timed (from the fourth), nothing, error, async-error, crash,
 * hang-init, hang or hang-destroy. Of NCCL's own settings, it heeds NCCL_COMM_BLOCKING=0 and NCCL_DEBUG. */
#include <arpa/inet.h>
#include <signal.h>
#include <unistd.h>

#include "stand_in.h"

enum { OK = 0, SYSTEM_ERROR = 2, INTERNAL_ERROR = 3, INVALID_ARGUMENT = 4, REMOTE_ERROR = 6, IN_PROGRESS = 7 };
enum { FLOAT32 = 7, SUM = 0, ID_TAIL = 0x5a };

/* Zero bytes and a marked last byte catch a binding that truncates the id or passes it by reference. */
typedef struct {
    struct sockaddr_in root;
    char padding[127 - sizeof(struct sockaddr_in)], tail;
} unique_id;

struct communicator {
    int rank, ranks, calls, async_error, polls_until_error, polls_until_ready, *peers;
};

static int listener = -1;
static const char *last_error = "";

static int fault(const char *kind, int rank) {
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%s:%d", kind, rank);
    return !strcmp(setting("STAND_IN_FAULT", ""), wanted);
}

static int blocking(void) { return strcmp(setting("NCCL_COMM_BLOCKING", "1"), "0"); }

/* As in NCCL: to stdout, unflushed, and only if asked for. */
static void warn(const char *text) {
    if (getenv("NCCL_DEBUG")) printf("\nstand-in NCCL WARN %s\n", text);
    last_error = text;
}

static int transfer(int peer, void *data, size_t bytes, int sending) {
    while (bytes) {
        ssize_t moved = sending ? send(peer, data, bytes, MSG_NOSIGNAL) : recv(peer, data, bytes, 0);
        if (moved <= 0) return last_error = "connection closed by remote peer", REMOTE_ERROR;
        data = (char *)data + moved, bytes -= moved;
    }
    return OK;
}

int ncclGetVersion(int *version) { *version = atoi(setting("STAND_IN_NCCL_VERSION", "22105")); return OK; }
const char *ncclGetErrorString(int result) { return result == REMOTE_ERROR ? "remote error" : "stand-in error"; }
const char *ncclGetLastError(struct communicator *comm) { (void)comm; return last_error; }

int ncclCommGetAsyncError(struct communicator *comm, int *result) {
    if (comm->polls_until_error && !--comm->polls_until_error) comm->async_error = SYSTEM_ERROR;
    *result = comm->polls_until_ready && --comm->polls_until_ready ? IN_PROGRESS : comm->async_error;
    return OK;
}

int ncclCommDestroy(struct communicator *comm) {
    while (fault("hang-destroy", comm->rank)) pause();
    free(comm);
    return blocking() ? OK : IN_PROGRESS;
}

int ncclGetUniqueId(unique_id *id) {
    socklen_t size = sizeof id->root;
    *id = (unique_id){.root.sin_family = AF_INET, .tail = ID_TAIL};
    inet_pton(AF_INET, setting("STAND_IN_ADDRESS", "127.0.0.1"), &id->root.sin_addr);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&id->root, size) || listen(listener, 1024)) return SYSTEM_ERROR;
    return getsockname(listener, (struct sockaddr *)&id->root, &size) ? SYSTEM_ERROR : OK;
}

int ncclCommInitRank(struct communicator **out, int ranks, unique_id id, int rank) {
    if (id.tail != ID_TAIL || rank < 0 || rank >= ranks) return INVALID_ARGUMENT;
    while (fault("hang-init", rank)) warn("injected stall"), pause();
    struct communicator *comm = *out = calloc(1, sizeof *comm);
    *comm = (struct communicator){.rank = rank, .ranks = ranks, .peers = calloc(ranks, sizeof(int))};
    comm->polls_until_ready = blocking() ? 0 : 3;
    if (rank) {
        comm->peers[0] = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(comm->peers[0], (struct sockaddr *)&id.root, sizeof id.root))
            return last_error = "cannot connect to rank 0", SYSTEM_ERROR;
        return transfer(comm->peers[0], &rank, sizeof rank, 1);
    }
    for (int joined = 1; joined < ranks; joined++) {
        int peer = accept(listener, NULL, NULL), number = 0;
        if (transfer(peer, &number, sizeof number, 0) || number < 1 || number >= ranks) return SYSTEM_ERROR;
        if (comm->peers[number]) return last_error = "two processes claim one rank", INVALID_ARGUMENT;
        comm->peers[number] = peer;
    }
    return OK;
}

static int sum_at_root(struct communicator *comm, float *sum, size_t count) {
    float *part = malloc(count * sizeof *part);
    int result = OK;
    for (int rank = 1; rank < comm->ranks && !result; rank++) {
        result = transfer(comm->peers[rank], part, count * sizeof *part, 0);
        for (size_t i = 0; i < count; i++) sum[i] += part[i];
    }
    for (int rank = 1; rank < comm->ranks && !result; rank++)
        result = transfer(comm->peers[rank], sum, count * sizeof *sum, 1);
    free(part);
    return result;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, struct communicator *comm,
                  struct stream *stream) {
    int rank = comm->rank, result;
    size_t bytes = count * sizeof(float);
    if (type != FLOAT32 || operation != SUM || !stream) return INVALID_ARGUMENT;
    if (comm->polls_until_ready) return warn("the previous call has not ended"), INVALID_ARGUMENT;
    if (fault("error", rank)) return warn("injected cause"), warn("injected failure"), INTERNAL_ERROR;
    if (fault("crash", rank)) raise(SIGKILL);
    if (fault("async-error", rank)) last_error = "injected failure", comm->polls_until_error = 10;
    if (comm->polls_until_error || fault("hang", rank)) return stream->stuck = 1, OK;
    float *sum = memcpy(malloc(bytes), HOST_POINTER(from), bytes);
    if (!rank) result = sum_at_root(comm, sum, count);
    else if (!(result = transfer(comm->peers[0], sum, bytes, 1))) result = transfer(comm->peers[0], sum, bytes, 0);
    if (fault("wrong", rank) || (comm->calls && fault("wrong-later", rank))) sum[count - 1] += 1;
    if (comm->calls > 2 && fault("wrong-timed", rank)) sum[count - 1] += 1;
    if (!(comm->calls++ && fault("nothing", rank))) memcpy(HOST_POINTER(to), sum, bytes);
    free(sum);
    if (!result && !blocking()) return comm->polls_until_ready = 3, IN_PROGRESS;
    return result;
}
