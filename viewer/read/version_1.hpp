// What a trace of format version 1 does not say of itself. With these answers it reads as a later one does, and no
// other code asks for a trace's version. Version 1 will never change, and so neither will this.
#pragma once

#include "viewer/read/schema.hpp"

namespace rdmatrace::read::version_1 {

inline constexpr size_t kHeaderSize = 624;
inline constexpr Layout kLayout = {
    .count_size = 16, .thread_slot_size = 1344, .verb_slots = 32, .queue_slot_size = 320};

/// Of the call with this index in the schema.
Shape shape_of(size_t index);

/// Sets the privacy of each member, which version 1 left to their names.
void set_privacy(StructType& type);

}  // namespace rdmatrace::read::version_1
