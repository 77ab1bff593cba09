/* Hosts that change the process around the tracer. Most make 10 writes, do their deed, and make many more. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <link.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

/* Enough for the trace to need more room than it began with. */
enum { LATER_WRITES = 100000, NOBODY = 65534, OWN_FILES = 8 };

static struct loop begin(void) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 10);
  return loop;
}

static void carry_on(struct loop* loop) {
  refused_registration(loop, 64);
  loop_writes(loop, 11, LATER_WRITES);
  loop_close(loop);
  puts("done");
}

static void print_descriptors(void) {
  DIR* folder = opendir("/proc/self/fd");
  printf("open:");
  for (struct dirent* entry; (entry = readdir(folder));)
    if (entry->d_name[0] != '.' && number(entry->d_name) != dirfd(folder)) printf(" %s", entry->d_name);
  puts("");
  closedir(folder);
}

static void list_descriptors(char** args) {
  struct loop loop = begin();
  print_descriptors();
  carry_on(&loop);
  print_descriptors();
}

static void* fail_on_new_stack(void* loop) {
  NEED(ibv_dealloc_pd(((struct loop*)loop)->pd) == EBUSY);
  return NULL;
}

/* Any descriptor that the tracer or libunwind still counts as its own now names one of the host's files. */
static void reuse_descriptors(char** args) {
  struct loop loop = begin();
  refused_registration(&loop, 32);
  closefrom(3);
  int files[OWN_FILES];
  for (int i = 0; i < OWN_FILES; i++) {
    files[i] = open(".", O_TMPFILE | O_RDWR, 0600);
    NEED(pwrite(files[i], "hosts", 5, 0) == 5);
  }
  pthread_t thread;
  NEED(!pthread_create(&thread, NULL, fail_on_new_stack, &loop) && !pthread_join(thread, NULL));
  carry_on(&loop);
  int untouched = 0;
  for (int i = 0; i < OWN_FILES; i++) {
    char text[16] = "";
    untouched += read(files[i], text, sizeof text) == 5 && strcmp(text, "hosts") == 0;
  }
  printf("%d of %d files untouched\n", untouched, OWN_FILES);
}

static void set_limit(int resource, rlim_t value) { NEED(!setrlimit(resource, &(struct rlimit){value, value})); }

/* These two take `first` to set their limit before any RDMA call, or `later`. */
static void with_limit(int resource, rlim_t value, const char* when) {
  if (strcmp(when, "first") == 0) set_limit(resource, value);
  struct loop loop = begin();
  set_limit(resource, value);
  carry_on(&loop);
}

static void no_descriptors(char** args) { with_limit(RLIMIT_NOFILE, 3, args[0]); }
static void file_size_limit(char** args) { with_limit(RLIMIT_FSIZE, number(args[1]), args[0]); }

static int remove_entry(const char* path, const struct stat* status, int type, struct FTW* place) {
  return remove(path);
}

static void delete_folder(char** args) {
  struct loop loop = begin();
  nftw(args[0], remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  carry_on(&loop);
}

static void change_directory(char** args) {
  struct loop loop = begin();
  NEED(!chdir(args[0]));
  carry_on(&loop);
}

static void change_user(char** args) {
  struct loop loop = begin();
  NEED(!setgid(NOBODY) && !setuid(NOBODY));
  carry_on(&loop);
}

static void await_child(pid_t child) {
  int status;
  NEED(waitpid(child, &status, 0) == child && status == 0);
}

/* The child uses the objects that it inherited while the parent uses its own copies. */
static void fork_busy_child(char** args) {
  struct loop loop = begin();
  pid_t child = fork();
  if (!child) {
    loop_writes(&loop, 1, 3000);
    exit(0);
  }
  loop_writes(&loop, 11, 990);
  await_child(child);
  puts("done");
}

static void fork_idle_children(char** args) {
  struct loop loop = begin();
  pid_t child = fork();
  if (!child) exit(0);
  await_child(child);
  NEED(!system("true"));
  carry_on(&loop);
}

static void* open_and_close_for_ever(void* unused) {
  for (;;) short_session(10);
  return NULL;
}

/* A lock that the other thread held at the fork would stay held in the child. */
static void fork_among_threads(char** args) {
  pthread_t thread;
  short_session(1);
  NEED(!pthread_create(&thread, NULL, open_and_close_for_ever, NULL));
  for (int i = 0; i < 30; i++) {
    pid_t child = fork();
    if (!child) {
      short_session(1);
      _exit(0);
    }
    await_child(child);
  }
  puts("done");
}

static void* query_for_ever(void* context) {
  for (;;) ibv_get_device_name(((struct ibv_context*)context)->device);
  return NULL;
}

static int stop_at_once(struct dl_phdr_info* module, size_t size, void* unused) { return 1; }

/* The loader's lock is not reset in a child, and this program never takes it in the parent. */
static void fork_during_control_calls(char** args) {
  pthread_t thread;
  NEED(!pthread_create(&thread, NULL, query_for_ever, loop_open().context));
  for (int i = 0; i < 300; i++) {
    pid_t child = fork();
    if (!child) {
      alarm(10);
      _exit(!dl_iterate_phdr(stop_at_once, NULL));
    }
    await_child(child);
  }
  puts("done");
}

/* exec PROGRAM [ARGUMENT...] */
static void exec(char** args) {
  struct loop loop = begin();
  execv(args[0], args);
  printf("execv: %s\n", errno_name(errno));
  carry_on(&loop);
}

static void daemonise(char** args) {
  struct loop loop = begin();
  NEED(!daemon(0, 1));
  closefrom(3);
  umask(0);
  carry_on(&loop);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(list_descriptors),
                                          SCENARIO(reuse_descriptors),
                                          SCENARIO(no_descriptors),
                                          SCENARIO(file_size_limit),
                                          SCENARIO(delete_folder),
                                          SCENARIO(change_directory),
                                          SCENARIO(change_user),
                                          SCENARIO(fork_busy_child),
                                          SCENARIO(fork_idle_children),
                                          SCENARIO(fork_among_threads),
                                          SCENARIO(exec),
                                          SCENARIO(daemonise),
                                          SCENARIO(fork_during_control_calls)};
  return RUN_SCENARIO(table, argc, argv);
}
