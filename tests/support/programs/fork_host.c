/* All that this host does is in fork_plugin.c. */
int fork_and_mark(void);

int main(void) { return fork_and_mark(); }
