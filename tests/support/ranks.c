// Each rank says how many ranks share its memory. With an argument, two ranks print microseconds and MB/s.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void give_up(int number) { _exit(0); }

static double round_trip(char *buffer, int bytes, int repeats, int rank, int peer) {
    double start = MPI_Wtime();
    for (int n = 0; n < repeats; n++) {
        if (rank == 0) MPI_Send(buffer, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
        MPI_Recv(buffer, bytes, MPI_CHAR, rank ? 0 : peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank != 0) MPI_Send(buffer, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    }
    return (MPI_Wtime() - start) / repeats;
}

static double best_round_trip(int bytes, int repeats, int rank) {
    char *buffer = calloc(bytes, 1);
    double best = 1e9;
    for (int trial = 0; trial < 30; trial++) {
        double time = round_trip(buffer, bytes, repeats, rank, 1);
        if (time < best) best = time;
    }
    free(buffer);
    return best;
}

int main(int argc, char **argv) {
    int rank, sum, neighbours, shared = 0, *mine;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1) {
        double small = best_round_trip(8, 1000, rank), large = best_round_trip(1 << 22, 5, rank);
        if (rank == 0) printf("latency %f bandwidth %f\n", small / 2 * 1e6, 2.0 * (1 << 22) / large / 1e6);
        return MPI_Finalize();
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm node;
    MPI_Win window;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &window);
    *mine = 1;
    MPI_Win_fence(0, window);
    for (int other = 0; other < neighbours; other++) {
        MPI_Aint size;
        int unit, *theirs;
        MPI_Win_shared_query(window, other, &size, &unit, &theirs);
        shared += *theirs;
    }
    MPI_Win_free(&window);
    printf("rank=%d sum=%d shared=%d\n", rank, sum, shared);
    fflush(stdout);
    // MPICH over UCX's TCP can hang in MPI_Finalize, with or without a sandbox.
    signal(SIGALRM, give_up);
    alarm(3);
    return MPI_Finalize();
}
