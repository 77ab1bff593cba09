// Recognises a compressed file or an archive, so that the user is told to unpack it. Nothing is unpacked here.
#pragma once

#include "viewer/base/error.hpp"
#include "viewer/read/source.hpp"

namespace rdmatrace::read {

class ArchiveError : public InputError {
 public:
  using InputError::InputError;
};

/// Throws ArchiveError, with the command that unpacks it, if `file` is one. `path` only chooses that command.
void refuse_archive(Source& file, std::string_view path);

}  // namespace rdmatrace::read
