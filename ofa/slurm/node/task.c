/* ofa-task PYTHON SPOOL: what Slurm runs for each task. It enters the node's workbench and runs the command there.
 *
 * It is in C because there is one for each MPI rank, where a Python would cost 10 MB and many file operations. It makes
 * no decisions: the node's holder (holder.py) sends it the namespaces, the seccomp filter and the command.
 *
 *   task            stays on the host, and exits as the command does, so that Slurm reports that
 *    `- monitor     joins the namespaces. Only a child can enter a PID namespace, so it forks the command
 *        `- command keeps the task's cgroup, GPUs and CPU binding
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_FDS = 8, CANNOT_RUN = 126, NOT_FOUND = 127, HOLDER_WAIT_US = 300 * 1000 * 1000 };
enum { WAIT_KILLABLE = 1 << 5 }; /* a seccomp flag, which kernels before 5.19 refuse */

/* A frame is a four-byte length and that many bytes. Descriptors travel with the length. */
struct frame {
    uint32_t length;
    char *data;
    int fds[MAX_FDS], fd_count;
};

/* The holder's second frame. After it come the filter, and then the folder, argv and the environment as strings. */
struct command {
    int64_t stack_limit;
    uint32_t umask, argc, envc, filter_length, filter_flags, own_terminal;
};

static _Noreturn void fail(const char *action) {
    dprintf(2, "ofa: The task cannot %s: %s.\n", action, strerror(errno));
    _exit(CANNOT_RUN);
}

static long must(long result, const char *action) {
    if (result < 0) fail(action);
    return result;
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("get memory");
    return memory;
}

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }

/* A failure here shows when the reply is missing. */
static void send_frame(int holder, const void *data, uint32_t length, int fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec header = {&length, sizeof length};
    struct msghdr message = {.msg_iov = &header, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    if (sendmsg(holder, &message, MSG_NOSIGNAL) > 0 && length) send(holder, data, length, MSG_NOSIGNAL);
}

/* Return 0 if the holder has closed the connection. */
static int receive_frame(int holder, struct frame *frame) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof frame->fds)];
    struct iovec header = {&frame->length, sizeof frame->length};
    struct msghdr message = {.msg_iov = &header, .msg_iovlen = 1};
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    if (recvmsg(holder, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC) != sizeof frame->length) return 0;
    if (message.msg_flags & MSG_CTRUNC) { /* with a namespace missing, the command would not be confined */
        errno = EMFILE;
        fail("enter its workbench");
    }
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    frame->fd_count = rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    if (rights) memcpy(frame->fds, CMSG_DATA(rights), frame->fd_count * sizeof(int));
    frame->data = allocate(frame->length + 1, 1);
    return !frame->length || recv(holder, frame->data, frame->length, MSG_WAITALL) == frame->length;
}

/* Return -1 unless a process of our own user listens there. No workbench can see the host's /dev/shm. */
static int connect_to(const struct sockaddr_un *address) {
    int holder = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "reach its workbench");
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (!connect(holder, (const struct sockaddr *)address, sizeof *address) &&
        !getsockopt(holder, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == getuid())
        return holder;
    close(holder);
    return -1;
}

/* Send the holder our spool, our variables and Slurm's PMI socket. Return 0 if it will not take this task. */
static int introduce(int holder, const char *spool, struct frame *reply) {
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) fail("get memory");
    fprintf(stream, "%s%c%d", spool, 0, isatty(0));
    for (char **entry = environ; *entry; entry++) fprintf(stream, "%c%s", 0, *entry);
    fclose(stream);
    send_frame(holder, text, length, getenv("PMI_FD") ? atoi(getenv("PMI_FD")) : -1);
    free(text);
    return receive_frame(holder, reply);
}

/* Share the batch script's workbench if it is on this node. Otherwise the node's first task starts a holder. */
static int find_holder(char *python, char *spool, struct frame *reply) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s-%s-%s", variable("OFA_JOB_SOCKET"),
             variable("SLURM_JOB_ID"), variable("SLURMD_NODENAME"));
    int holder = getenv("OFA_HOLDER_FD") ? atoi(getenv("OFA_HOLDER_FD")) : connect_to(&address);
    if (holder >= 0 && introduce(holder, spool, reply)) return holder;
    if (getenv("OFA_HOLDER_FD")) return -1;
    close(holder);

    snprintf(address.sun_path, sizeof address.sun_path, "%s-%s-%s", variable("OFA_STEP_SOCKET"), basename(spool),
             variable("SLURM_NODEID"));
    pid_t started = strcmp(variable("SLURM_LOCALID"), "0") ? -1 : must(fork(), "start its workbench");
    if (started == 0) {
        execl(python, python, "-I", "-m", "ofa.slurm.node.step", spool, address.sun_path, NULL);
        fail("start its workbench");
    }
    for (long waited = 0, pause = 2000; waited < HOLDER_WAIT_US; waited += pause, pause = 2000 + waited / 10) {
        if ((holder = connect_to(&address)) >= 0) return introduce(holder, spool, reply) ? holder : -1;
        if (started > 0 && waitpid(started, NULL, WNOHANG)) break;
        usleep(pause);
    }
    return -1;
}

static void set_close_on_exec(int flag) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder) fail("list its descriptors");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (atoi(entry->d_name) > 2) fcntl(atoi(entry->d_name), F_SETFD, flag);
    closedir(folder);
}

/* Join a workbench, given its root and its namespaces, and give up the capabilities that joining brings. */
static void join(const struct frame *workbench) {
    static const char *const names[] = {"user", "ipc", "uts", "net", "pid", "mnt"}; /* as in guest/init.py */
    enum { COUNT = sizeof names / sizeof *names };
    int is_ours[COUNT];
    errno = EINVAL;
    if (workbench->fd_count != 1 + COUNT) fail("enter its workbench");
    for (int index = 0; index < COUNT; index++) {
        char path[32];
        struct stat ours, theirs;
        snprintf(path, sizeof path, "/proc/self/ns/%s", names[index]);
        must(stat(path, &ours) | fstat(workbench->fds[1 + index], &theirs), "enter its workbench");
        is_ours[index] = ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
    }
    for (int index = 0; index < COUNT; index++)
        if (!is_ours[index]) must(setns(workbench->fds[1 + index], 0), "enter its workbench");
    must(fchdir(workbench->fds[0]), "enter its workbench");
    must(chroot("."), "enter its workbench");
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        must(prctl(PR_CAPBSET_DROP, capability), "drop its capabilities");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "drop its capabilities");
    must(prctl(PR_SET_DUMPABLE, 0), "hide from its workbench"); /* until exec, we hold descriptors of the host */
}

static char **take_strings(char **next, uint32_t count) {
    char **strings = allocate(count + 1, sizeof *strings);
    for (uint32_t index = 0; index < count; index++) {
        strings[index] = *next;
        *next += strlen(*next) + 1;
    }
    return strings;
}

static _Noreturn void exec_command(int holder, const struct frame *frame) {
    const struct command *command = (const struct command *)frame->data;
    struct sock_fprog filter = {command->filter_length, (struct sock_filter *)(command + 1)};
    char *next = (char *)(filter.filter + filter.len);
    char *folder = *take_strings(&next, 1);
    char **argv = take_strings(&next, command->argc), **environment = take_strings(&next, command->envc);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (command->own_terminal) must(setsid() < 0 ? -1 : ioctl(0, TIOCSCTTY, 0), "take its terminal");
    uint32_t flags = command->filter_flags;
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLE, &filter);
    if (listener < 0) listener = must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter), "be filtered");
    if (flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) send_frame(holder, "L", 1, listener);
    /* The holder's relay takes the place of Slurm's own PMI socket. */
    if (frame->fd_count) must(dup2(frame->fds[0], atoi(variable("PMI_FD"))), "reach PMI");

    struct rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = (rlim_t)command->stack_limit < stack.rlim_max ? (rlim_t)command->stack_limit : stack.rlim_max;
    setrlimit(RLIMIT_STACK, &stack);
    umask(command->umask);
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);

    const char *failed = folder;
    if (!chdir(folder)) execve(failed = argv[0], argv, environment);
    int error = errno;
    dprintf(2, "ofa: %s: %s in the workbench.\n", failed, strerror(error));
    _exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

/* Unmap the code that has run. All tasks share its pages, but Slurm may count them once for each process. */
static void shrink(void) {
    extern char __executable_start[], etext[];
    madvise(__executable_start, etext - __executable_start, MADV_DONTNEED);
}

static _Noreturn void exit_like(int status) {
    if (WIFSIGNALED(status)) {
        sigset_t only;
        sigemptyset(&only);
        sigaddset(&only, WTERMSIG(status));
        prctl(PR_SET_DUMPABLE, 0); /* the command's core dump is the one that matters */
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
        sigprocmask(SIG_UNBLOCK, &only, NULL);
    }
    _exit(WEXITSTATUS(status));
}

/* Slurm signals every process of a job or, with cgroups or for a batch script, only the task. The task tells the monitor
 * of each signal. If the monitor has not had that signal itself, then neither has the command, so it passes it on. */
static _Noreturn void monitor(int holder, const struct frame *workbench) {
    join(workbench);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The holder relays PMIx through this socket, which must belong to the workbench's network. */
    int relay = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct frame command;
    send_frame(holder, "R", 1, relay);
    errno = ECONNRESET;
    if (!receive_frame(holder, &command)) fail("get its command");
    close(relay);
    pid_t child = must(fork(), "start its command");
    if (child == 0) exec_command(holder, &command);
    if (command.fd_count) close(command.fds[0]);

    sigset_t awaited, same;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGRTMAX);
    shrink();
    int status;
    for (siginfo_t info; waitpid(child, &status, WNOHANG) != child;) {
        if (sigwaitinfo(&awaited, &info) != SIGRTMAX) continue;
        sigemptyset(&same);
        sigaddset(&same, info.si_int);
        if (sigtimedwait(&same, NULL, &(struct timespec){.tv_nsec = 100 * 1000 * 1000}) < 0) kill(child, info.si_int);
    }
    exit_like(status);
}

int main(int argc, char **argv) {
    errno = EINVAL;
    if (argc != 3) fail("run by hand");
    set_close_on_exec(FD_CLOEXEC);
    struct frame reply;
    int holder = find_holder(argv[1], argv[2], &reply);
    if (holder < 0) {
        dprintf(2, "ofa: The task's workbench did not start on this node.\n");
        return 1;
    }
    if (!strcmp(reply.data, "alone")) { /* this node's containers cannot be joined */
        close(holder);
        set_close_on_exec(0);
        execl(argv[1], argv[1], "-I", "-m", "ofa.slurm.node.step", argv[2], NULL);
        fail("start its workbench");
    }
    if (strcmp(reply.data, "join")) {
        if (reply.length) dprintf(2, "ofa: %s\n", reply.data);
        return 1;
    }
    if (isatty(0)) { /* so that the command can take the terminal. Giving it up sends us SIGHUP */
        signal(SIGHUP, SIG_IGN);
        ioctl(0, TIOCNOTTY);
    }

    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = must(fork(), "start its command");
    if (child == 0) monitor(holder, &reply);
    for (int index = 0; index < reply.fd_count; index++) close(reply.fds[index]);
    shrink();
    int status;
    while (waitpid(child, &status, WNOHANG) != child) {
        int number = sigwaitinfo(&all, NULL);
        if (number > 0 && number != SIGCHLD) sigqueue(child, SIGRTMAX, (union sigval){.sival_int = number});
    }

    /* Wait for the holder to hang up. If this is its last task, it first removes the workbench's files. */
    char text[16];
    send_frame(holder, text, sprintf(text, "%d", WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status)), -1);
    receive_frame(holder, &reply);
    exit_like(status);
}
