void during_main(void);

int main(void) {
  during_main();
  return 0;
}
