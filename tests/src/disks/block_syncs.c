/* For LD_PRELOAD: fsync and fdatasync wait while the file named by BLOCK_SYNCS_WHILE exists. */

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_while_blocked(void) {
    const char *flag = getenv("BLOCK_SYNCS_WHILE");
    while (flag != NULL && access(flag, F_OK) == 0) {
        usleep(10000);
    }
}

int fsync(int file) {
    wait_while_blocked();
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    wait_while_blocked();
    return syscall(SYS_fdatasync, file);
}
