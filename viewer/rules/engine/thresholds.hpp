// Every length of time and every ratio that a verdict depends on, with the reason for its value.
#pragma once

#include "viewer/read/clock.hpp"

namespace rdmatrace::rules {

using read::kMillisecond;
using read::kSecond;

/// How long a program must have waited for something that cannot come. A healthy request completes in microseconds,
/// and a busy host delays a thread by tens of milliseconds.
inline constexpr read::Time kStuckAfter = kSecond;
/// The same for a process that was killed. Someone judged it to be stuck, and a launcher may not have left it a second.
inline constexpr read::Time kStuckAfterIfKilled = 400 * kMillisecond;

/// The default of --hang-after. Ranks compute and write checkpoints for tens of seconds with their receives posted.
inline constexpr read::Time kHangAfter = 30 * kSecond;
/// A standstill must also last this many times as long as the longest pause that the process came back from.
inline constexpr int kPauseFactor = 2;
/// A running process that found a CQ empty this recently is spinning on it. The recorder times one empty poll in 256.
inline constexpr read::Time kStillSpinning = kSecond;

/// Processes that end this close together were ended by one thing. A busy host spreads a launcher's signals as much.
inline constexpr read::Time kEndedTogether = 500 * kMillisecond;
/// A shorter lead is a likely sign of who came first if nothing else competes with it: the others on the same clock
/// ended within this fraction of it, or only one rank left no record.
inline constexpr read::Time kClearLead = 200 * kMillisecond;
inline constexpr int kLeadOverSpread = 4;
/// The longest that mpirun takes from a rank's death to stopping the others. It waits one second on purpose.
inline constexpr read::Time kMpirunReaction = 2500 * kMillisecond;

/// So many requests after a failed call show that the work went on. Telling the peers of an error takes fewer.
inline constexpr uint64_t kRequestsThatShowWork = 32;
/// The same in objects made, where the requests are not visible.
inline constexpr uint64_t kCreationsThatShowWork = 3;
/// A line that has made so many objects, and freed none, may be leaking them.
inline constexpr uint64_t kObjectsThatShowAHoard = 16;
/// The longest that a program takes from an error to its exit, while its other connections go on.
inline constexpr read::Time kTimeToGiveUp = 2 * kSecond;

/// Two symptoms of one fault show within this time of each other: with NCCL's timeout, retries last a minute.
inline constexpr read::Time kLateNotice = 120 * kSecond;

/// A control call waits for the firmware, whose slowest commands take about a second.
inline constexpr read::Time kSlowestControlCall = 5 * kSecond;
/// Pinning hundreds of gigabytes takes tens of seconds.
inline constexpr read::Time kSlowestRegistration = 60 * kSecond;

/// A process may go on posting for a moment after the failure that ends it, until its other threads hear of it.
/// It takes no longer to drain a CQ that it has armed.
inline constexpr read::Time kWindDown = 100 * kMillisecond;

/// Added to a QP's timeout for the delay between a post and its first packet on a busy host.
inline constexpr read::Time kSendDelay = 50 * kMillisecond;
/// A QP timeout below this can expire on a healthy network, whose queues alone can delay a packet as long.
inline constexpr read::Time kShortestSafeTimeout = kMillisecond;

/// An RNR timer from which each wait is a stall that users notice. Libraries set about a millisecond.
inline constexpr read::Time kSlowRnrTimer = 80 * kMillisecond;

/// The share of a run that the other ranks must have spent waiting for one, to call it a straggler. Uneven work and
/// noise cost most jobs a tenth or so. A rank that is 40% slower costs 29%.
inline constexpr double kStragglerShare = 0.25;
inline constexpr double kLikelyStragglerShare = 0.18;
/// A rank or a link must have been slow for a third of a short run, or for this long. If that is over, it must also
/// have been such a part of the run: most jobs have a phase in which one rank reads or writes for all.
inline constexpr read::Time kShortestSlowPhase = 20 * kSecond;
inline constexpr int kSlowPhasesInARun = 10;
/// In a window that is shorter than such a phase, ranks and links are compared over this much more on either side.
inline constexpr read::Time kAroundAShortWindow = 3 * kShortestSlowPhase;
/// A link is slow beyond doubt if its requests take this many times as long as others, in more than one cell.
inline constexpr int kClearlySlowLink = 5;
/// A run must be this long, in time and in one rank's requests and completions, for its shares to be more than chance.
inline constexpr read::Time kShortestRunToCompare = 100 * kMillisecond;
inline constexpr uint64_t kStepsToCompare = 32;
/// A stall is a pause of at least this, and so many times the next longest. A job that computes has many alike.
inline constexpr read::Time kShortestStall = 2 * kSecond;
inline constexpr int kStallFactor = 5;
/// One of a server's connections is slow if it has this many times fewer messages a second than most of the others.
/// The rest must be within the second factor of one another, or there is no usual rate.
inline constexpr double kSlowPeerFactor = 8;
inline constexpr double kAlikeFactor = 4;
/// Something that was done so many times among the traffic is a habit, and no longer part of setting up.
inline constexpr uint64_t kRepeatsThatShowAHabit = 32;

/// A thread that races with a destroy call uses the object within this time, even if it is descheduled in between.
inline constexpr read::Time kUsedSoonAfterDestroy = kSecond;

/// In a longer run, or one that goes on, people look for a time of day, to match it with their logs.
inline constexpr read::Time kLongRun = 600 * kSecond;

/// A datagram that has not arrived after this will not: no fabric holds a packet for so long.
inline constexpr read::Time kDatagramFlightTime = 20 * kMillisecond;

/// How long before a failure a line of the kernel's log may bear on it: with NCCL's timeout, retries last a minute.
inline constexpr read::Time kKernelLineBefore = 90 * kSecond;
/// And how long after. A driver's health check runs every few seconds.
inline constexpr read::Time kKernelLineAfter = 5 * kSecond;

/// The recorder reads a port's state at a failure, but no more often than this.
inline constexpr read::Time kPortSnapshotLag = 5 * kSecond;

}  // namespace rdmatrace::rules
