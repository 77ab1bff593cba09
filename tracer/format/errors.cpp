#include "tracer/format/errors.hpp"

#include <cerrno>

namespace rdmatrace::format {
namespace {

/// By number, from 0. glibc has no function for this before 2.32.
constexpr std::string_view kNames =
    "- EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT ENOTBLK EBUSY EEXIST "
    "EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM "
    "ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG "
    "EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET "
    "ENOPKG EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG "
    "ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE "
    "EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE "
    "EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN "
    "ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL "
    "EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD "
    "ENOTRECOVERABLE ERFKILL EHWPOISON ";

/// The kernel's internal ENOTSUPP, which some drivers return to programs by mistake.
constexpr int kNotSupported = 524;

template <class Match>
bool any_name(const Match& match) {
  int number = 0;
  for (std::string_view rest = kNames; !rest.empty(); rest.remove_prefix(rest.find(' ') + 1), ++number) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    if (name != "-" && match(number, name)) return true;
  }
  return match(kNotSupported, "ENOTSUPP") || match(ENOTSUP, "ENOTSUP") || match(EWOULDBLOCK, "EWOULDBLOCK");
}

}  // namespace

std::string errno_name(int error) {
  std::string_view found;
  const bool named = any_name([&](int number, std::string_view name) {
    found = name;
    return number == error;
  });
  return named ? std::string(found) : "errno " + std::to_string(error);
}

std::optional<int> errno_number(std::string_view name) {
  int found = 0;
  const bool named = any_name([&](int number, std::string_view candidate) {
    found = number;
    return candidate == name;
  });
  return named ? std::optional(found) : std::nullopt;
}

}  // namespace rdmatrace::format
