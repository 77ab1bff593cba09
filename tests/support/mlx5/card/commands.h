// The control path: the kernel's ioctl, and the two kinds of command that it carries. All of it needs the card's lock.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include "objects.h"

// The four parts of a verbs command. Each is padded with zeros, so a handler need not look at sizes.
struct command {
  int context;
  const void* in;
  const void* driver_in;
  void* out;
  void* driver_out;
};

// These return 0 or an errno.
int run_ioctl(int context, struct ib_uverbs_ioctl_hdr* call);
int run_verbs_command(uint32_t number, const struct command* command);

// Runs a DEVX command. A refusal is EREMOTEIO, with the status and the syndrome in `out`. Sets `made` if the command
// creates an object.
int run_firmware_command(int context, const uint8_t* in, uint8_t* out, struct object** made);
