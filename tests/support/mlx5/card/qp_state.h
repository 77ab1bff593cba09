// A QP's states and addresses, as verbs commands and DEVX commands both change them.
#pragma once

#include "objects.h"

enum { GID_SIZE = 16 };

// These agree with the GID table that with-mlx5 writes.
extern const uint8_t LINK_LOCAL_GID[GID_SIZE];

// Whether a packet for this LID or GID reaches the card's one port.
bool is_own_address(const struct ib_uverbs_qp_dest* address);

bool is_valid_transition(uint32_t from, uint32_t to);
// The ibv_qp_attr_mask bits that a QP of this type needs in order to enter the state.
uint32_t required_attributes(uint32_t qp_type, uint32_t state);

// Sets the attributes that `change->attr_mask` selects. The caller has checked them.
void change_qp(struct object* qp, const struct ib_uverbs_modify_qp* change);
void enter_error_state(struct object* qp);
