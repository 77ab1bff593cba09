// Builds Fields from the real C declarations, so that no offset or width is written by hand.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <type_traits>

#include "tracer/api/field.hpp"
#include "tracer/api/newer.hpp"

namespace rdmatrace::api {

template <class T>
inline constexpr ObjectKind kKindOf = ObjectKind::None;
#define RDMATRACE_OBJECT(type, kind) \
  template <>                        \
  inline constexpr ObjectKind kKindOf<type> = ObjectKind::kind
RDMATRACE_OBJECT(ibv_context, Context);
RDMATRACE_OBJECT(ibv_pd, Pd);
RDMATRACE_OBJECT(ibv_mr, Mr);
RDMATRACE_OBJECT(ibv_mw, Mw);
RDMATRACE_OBJECT(ibv_cq, Cq);
RDMATRACE_OBJECT(ibv_qp, Qp);
RDMATRACE_OBJECT(ibv_srq, Srq);
RDMATRACE_OBJECT(ibv_ah, Ah);
RDMATRACE_OBJECT(ibv_comp_channel, Channel);
RDMATRACE_OBJECT(rdma_event_channel, CmChannel);
RDMATRACE_OBJECT(rdma_cm_id, CmId);
RDMATRACE_OBJECT(ibv_wq, Wq);
RDMATRACE_OBJECT(ibv_td, Td);
RDMATRACE_OBJECT(ibv_xrcd, Xrcd);
RDMATRACE_OBJECT(ibv_rwq_ind_table, IndTable);
RDMATRACE_OBJECT(ibv_dmah, Dmah);
RDMATRACE_OBJECT(ibv_buf, Buf);
#undef RDMATRACE_OBJECT

/// The Field that a value of type T is, as far as its type tells. The rest is added with Field's modifiers.
template <class T>
constexpr Field field(const char* name, size_t offset = 0) {
  using Bare = std::remove_cv_t<std::remove_pointer_t<T>>;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer's own size is meant.
  Field f{.name = name, .offset = static_cast<uint16_t>(offset), .size = sizeof(T)};
  if constexpr (std::is_pointer_v<T> && std::is_same_v<Bare, char>) {
    f.kind = Kind::String, f.hops = 1, f.size = 1024;
  } else if constexpr (std::is_same_v<Bare, ibv_gid>) {
    f.kind = Kind::Gid, f.hops = std::is_pointer_v<T>, f.size = sizeof(ibv_gid);
  } else if constexpr (std::is_same_v<Bare, sockaddr>) {
    f.kind = Kind::SockAddr, f.hops = std::is_pointer_v<T>;
  } else if constexpr (std::is_pointer_v<T>) {
    f.object = kKindOf<Bare>;
    f.kind = f.object == ObjectKind::None ? Kind::Address : Kind::Handle;
  } else if constexpr (std::is_array_v<T>) {
    f.kind = std::is_same_v<std::remove_extent_t<T>, char> ? Kind::String : Kind::Bytes;
  } else if constexpr (std::is_signed_v<T> || std::is_enum_v<T>) {
    f.kind = Kind::Int;
  }
  return f;
}

template <class T>
constexpr const T& self(const Scope& scope) {
  return *static_cast<const T*>(scope.self);
}

/// Queries. `argument` reads an int parameter; `pointee` one that the call has just written through.
template <size_t Index>
uint64_t argument(const Scope& scope) {
  return static_cast<uint32_t>(scope.words[Index]);
}
template <size_t Index>
uint64_t pointee(const Scope& scope) {
  return *reinterpret_cast<const uint32_t*>(scope.words[Index]);
}
template <size_t Index>
uint64_t until_null(const Scope& scope) {
  uint64_t count = 0;
  while (reinterpret_cast<void* const*>(scope.words[Index])[count] != nullptr) ++count;
  return count;
}

}  // namespace rdmatrace::api

/// Defines the Struct `table` for a C struct. Inside it, MEMBER(x) is the Field of member x, QUERY(e) a Query over
/// the struct `s`, and Self the struct's type. PUBLIC(x) is a MEMBER that `pack --redact` keeps.
#define RDMATRACE_STRUCT(table, type, ...)            \
  namespace table##Scope {                            \
    using Self = type;                                \
    inline constexpr Field kFields[] = {__VA_ARGS__}; \
  }                                                   \
  inline constexpr Struct table { #type, sizeof(type), table##Scope::kFields }
#define MEMBER(member) field<decltype(Self::member)>(#member, offsetof(Self, member))
#define PUBLIC(member) MEMBER(member).as_public()
#define INNER(name, path) field<std::remove_cvref_t<decltype(std::declval<Self>().path)>>(name, offsetof(Self, path))
#define QUERY(expression) \
  [](const Scope& scope) -> uint64_t { return [](const Self& s) { return expression; }(self<Self>(scope)); }
