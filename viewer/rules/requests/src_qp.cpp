// src_qp in the completions of a connected QP, where it has no meaning.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

class SrcQpUndefined : public Check {
 public:
  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    const bool is_connected = qp.dest_qp_num && (qp.type == IBV_QPT_RC || qp.type == IBV_QPT_UC);
    if (first_ || !work.is_receive || !is_connected || wc.status != IBV_WC_SUCCESS ||
        (poll.wc_fields & IBV_WC_EX_WITH_SRC_QP) == 0)
      return;
    first_ = {.rule = Rule::SrcQpUndefined,
              .reason = "src_qp means nothing in the completions of a connected QP",
              .cause = fmt::format("only datagrams carry it; {} is {}, and its peer is always {}", qp_text(qp),
                                   type_text(qp.type), hex_text(qp.dest_qp_num.value_or(0))),
              .fix = "if the program reads src_qp, use qp_num instead and look up that QP's peer",
              .process = qp.process,
              .at = {poll.start, poll.site},
              .noticed = read::kEndOfTime};
  }

  void report(const Context& /*context*/, Findings& findings) override {
    if (first_) findings.push_back(*first_);
  }

 private:
  Verdict first_;  // One note serves the whole job.
};

}  // namespace

std::unique_ptr<Check> src_qp_undefined() { return std::make_unique<SrcQpUndefined>(); }

}  // namespace rdmatrace::rules
