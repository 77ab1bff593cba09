// What the card needs of the machine: its memory, its clock and the environment.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// Lets the user's other processes read and write this one's memory.
void allow_dma(void);
bool dma_read(pid_t pid, uint64_t address, void* data, size_t size);
bool dma_write(pid_t pid, uint64_t address, const void* data, size_t size);

// Returns the errno that pinning these pages for the ibv_access_flags `access` would give, or 0. Nothing is pinned.
int check_pinnable(uint64_t address, uint64_t length, uint32_t access);

uint64_t now_ns(void);
bool is_switched_on(const char* variable);
