// The board on a whole terminal, with htop's keys.
#pragma once

#include "viewer/views/live/board.hpp"

namespace rdmatrace::live {

/// Returns when the user quits, or the terminal is gone. Throws InputError if the terminal is of an unknown type.
void display(Board& board, read::Time delay_ns);

}  // namespace rdmatrace::live
