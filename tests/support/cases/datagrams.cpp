// Datagrams, which are dropped without a word.
#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

constexpr Setup ud{.type = IBV_QPT_UD};
constexpr uint32_t mtu = 1024;
constexpr uint32_t no_receive = 0;

// Sends one datagram, and prints what each end makes of it.
void send_datagram(uint32_t length, uint32_t receive_length, uint32_t remote_qkey = qkey) {
  const bool arrives = remote_qkey == qkey && length <= mtu && length + grh_size <= receive_length;
  Pair pair(ud);
  pair.connect();
  if (receive_length != no_receive) pair.at_b([&](End& b) { b.receive(receive_length); });
  pair.at_a([&](End& a) {
    Request request = a.request(IBV_WR_SEND, length);
    request.wr.wr.ud.remote_qkey = remote_qkey;
    a.post(request);
    a.reap();
  });
  pair.at_b([&](End& b) { arrives ? b.reap() : b.find_nothing(); });
}

CASE(clean_ud) { send_datagram(100, 256); }
CASE(ud_wrong_qkey) { send_datagram(100, 256, 0x2222); }
CASE(ud_no_receive) { send_datagram(100, no_receive); }
CASE(ud_no_room_for_grh) { send_datagram(100, 120); }
CASE(ud_above_mtu) { send_datagram(5000, buffer_size); }
CASE(ok_ud_room_for_grh) { send_datagram(100, 100 + grh_size); }

// The receive is posted late, but before the datagram is sent.
CASE(ok_ud_one_receive_at_a_time) {
  Pair pair(ud);
  pair.connect();
  for (int i = 0; i < 5; ++i) pair.exchange(1);
}

}  // namespace
}  // namespace cases
