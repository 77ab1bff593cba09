// The card's descriptors in this process, and the events that it sends through them.
#pragma once

#include "objects.h"

struct descriptor {
  bool is_device;
  int async_fd;   // For a device: the event file of its asynchronous events.
  int writer_fd;  // For an event file: the card's end of it. Otherwise 0.
};

// NULL for a number beyond those that the card keeps track of.
struct descriptor* descriptor_of(int fd);

// Returns the descriptor for the program to read, or a negative errno.
int open_event_file(void);

// A CQ starts unarmed. Call this once its doorbell record is known.
void disarm_cq(struct object* cq);

// Any process may raise an event. The owner's thread delivers it, since only the owner has the descriptor.
void raise_async_event(struct object* object, int event_type);
void deliver_events(struct object* object);

// These take back a destroyed object's unread events, and return how many the program has read. The library waits
// until it has an acknowledgement for each one that is reported.
uint32_t settle_async_events(const struct object* object);
uint32_t settle_completion_events(const struct object* cq);
