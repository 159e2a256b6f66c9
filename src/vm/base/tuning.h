// The scheduler's tuning constants and limits, each with its reason.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace eagervm::internal {

inline constexpr size_t kCacheLine = 64;

// The size of the intake's ring. 512 KiB holds the default in-flight limit at two lines a message.
// A smaller ring would block producers early, and a larger one would not stay in the cache.
inline constexpr uint32_t kRingLines = 8192;
// A longer message goes on the heap instead. This many lines hold the largest inline step.
inline constexpr uint32_t kMaxRingMessageLines = 32;
// A producer asks for lines this far ahead, so that its next atomic does not wait for a miss.
inline constexpr uint32_t kPrefetchLines = 8;

// Consumers take this many messages or entries at a time. Fewer would write shared cache lines more
// often, and more would keep the other queues waiting.
inline constexpr int kBatch = 256;
// After this many instructions with no wait between them the producer is streaming, and the VM
// thread lets a batch build up rather than fight it for each cache line.
inline constexpr int kStreamingRun = 8;
inline constexpr std::chrono::nanoseconds kBatchDelay{2000};
// A reader that runs the steps itself doubles that delay, up to this. See Pacer.
inline constexpr std::chrono::nanoseconds kLongestBatchDelay = 16 * kBatchDelay;
// A sender that takes longer than this for a line of the ring gains nothing from a longer delay.
inline constexpr std::chrono::nanoseconds kSlowestLine{200};
// The delay stops growing when it fills one part in this many of the window, so as to block nobody.
inline constexpr uint32_t kLagShare = 8;
// With this many lines unread, a batch and its prefetches keep clear of the sender.
inline constexpr int kLeastLag = kBatch + 64;

// A worker that runs steps straight from the intake times them, and shows progress, this often.
inline constexpr int kInlineRun = 128;

// A waiting thread spins, then yields, then parks. A wake-up takes about 10 us; a long spin starves
// the thread that it is waiting for when the two share a core.
inline constexpr std::chrono::nanoseconds kSpin{1000};
inline constexpr std::chrono::microseconds kYield{30};

// A yield that takes this long has let another thread run. After this many, a thread parks once.
inline constexpr std::chrono::nanoseconds kSwitchingYield{1500};
inline constexpr int kSwitchesForParking = 32;
// A yield that takes this long gave the core to an unrelated thread for a whole time slice. After
// a few of those a thread parks without yielding, for this many times as long as the last one took.
inline constexpr std::chrono::milliseconds kSlowYield{1};
inline constexpr int kYieldPenalty = 32;

// A launcher that has run out of work waits this long for more before it records an event, unless
// someone asks for one. An event and a wake-up cost about as much as three launches.
inline constexpr std::chrono::microseconds kLaunchLinger{500};

// A wait is short if it comes after no more than this many messages. A caller takes in so many
// faster by itself than through another core.
inline constexpr uint64_t kShortRun = 64;
// A sender that keeps up this pace for that many messages needs the VM thread's help.
inline constexpr std::chrono::nanoseconds kStreamingPace{2000};
// After this many short waits in a row, the VM thread naps and lets the caller serve itself. To end
// a nap costs the caller a system call, which is about what it saves in this many waits. Each time
// that a nap ends too early to pay, the next one needs more, up to the second number.
inline constexpr uint64_t kShortWaitsForNap = 16;
inline constexpr uint64_t kMostShortWaitsForNap = 4096;

// A worker reads the clock once in this many steps: a prime, so as not to fall in with a program's
// period.
inline constexpr int kSamplePeriod = 31;
// A build with assertions is unoptimised or sanitized, and so slower in all that it does.
#ifdef NDEBUG
inline constexpr int kSlowdown = 1;
#else
inline constexpr int kSlowdown = 16;
#endif
// Below this, steps cost less than sharing their data between cores, so one worker runs them all.
inline constexpr std::chrono::nanoseconds kTinyStep{450 * kSlowdown};
// The same for the tasks of a pool, whose workers also share its graph.
inline constexpr std::chrono::nanoseconds kTinyTask{1500 * kSlowdown};
// A leader that stands in for the VM thread first runs what is queued, while nobody reads the
// intake. It may take as long as a message would wait behind a ring full of tiny tasks. That must
// be well under kAnswerPatience, so it does not grow with kSlowdown.
inline constexpr std::chrono::nanoseconds kLongestBacklog = kRingLines * kTinyTask / kSlowdown;
// A sample counts as at most this long, so that one pre-emption is soon forgotten.
inline constexpr std::chrono::nanoseconds kLongestSample = 16 * kTinyStep;
// A thread that leaves its work to another looks this often whether that one is stuck. A longer nap
// would delay ready work, and a shorter one would take the core from the thread that is working.
inline constexpr std::chrono::microseconds kNap{250};

// A producer at the limit spins for one part in kSpinShare of the window, and then parks for one in
// kParkShare, to be woken seldom. After this long it takes any room.
inline constexpr uint32_t kSpinShare = 16;
inline constexpr uint32_t kParkShare = 2;
inline constexpr std::chrono::milliseconds kRoomPatience{2};
// Or after this long, while every worker has work. Until one runs out, early room gains little,
// and each wake-up takes a core from a step.
inline constexpr std::chrono::milliseconds kBusyPatience{16};
// It then looks at the Vm's progress at growing intervals, up to this one.
inline constexpr std::chrono::milliseconds kLongestPause{250};
// When nothing has finished for this long and work waits for a lease or a Completion, any producer
// may be the holder, and gets credit, each time after twice as long. Sooner would let producers run
// ahead of a slow holder, and later would stall a program that is waiting for itself.
inline constexpr std::chrono::milliseconds kStallPatience{1000};
// What a producer may submit past the limit, without that delay, while a Completion is open.
inline constexpr uint32_t kCompletionCredit = 16;
// Releases that are due block producers from this number, or from max_in_flight if that is higher,
// so that a small window is not closed by one slow release.
inline constexpr uint32_t kLeastReleaseBacklog = 1024;
// An Acquire that gives up leaves its turn in the order. Past this many such turns, the next one
// waits first and takes its turn afterwards.
inline constexpr size_t kMaxAbandonedLeases = 1024;
// How long a call that must not wait for instructions waits for the VM thread's answer.
inline constexpr std::chrono::milliseconds kAnswerPatience{100};

// Stream queues grow by chunks of this size, and the Vm keeps this many spare ones.
inline constexpr size_t kChunkBytes = 16 << 10;
inline constexpr size_t kSpareChunks = 64;

// A pool makes this many tasks at a time, each with this much more room than it needs at first.
// When it is idle it keeps this much of that memory.
inline constexpr int kTasksAtOnce = 16;
inline constexpr size_t kTaskSlack = 48;
inline constexpr size_t kSpareTaskBytes = 2 << 20;
// A seat runs up to this many successors in a row, for their data in its cache, while the pool has
// so many unfinished tasks for each seat. That leaves enough to even out what the run has skewed.
inline constexpr int kMostSuccessorsInARow = 8;
inline constexpr uint64_t kBacklogOfSeat = 64;
// Any other task that has had to wait is ranked as if it came after so many new ones, so that long
// chains advance side by side. Those must be linked first, which is worth more for a link of a
// chain, with one wait, than for a join of several.
inline constexpr uint64_t kNewTasksBeforeLink = 256;
inline constexpr uint64_t kNewTasksBeforeJoin = 8;
// With a long backlog, a seat takes as many tasks at once as fill a nap, up to this number.
inline constexpr int kTasksInBatch = 16;
// After each batch in a row that falls short, it takes twice as many singly, up to this number.
inline constexpr int kLongestBatchBackOff = 127;
// A batch counts as stuck, and is taken back, once this many for each seat have started after it.
inline constexpr uint64_t kRoundsOfStuckBatch = 4;
// A seat that has found no ready task lets go of the pool's mutex after this many new ones.
inline constexpr uint64_t kMostLooks = 16;
// The VM thread asks for a free task's entry this far ahead, and for the task twice as far.
inline constexpr size_t kPrefetchTasks = 3;
// A pool's seats share this many counts of finished tasks. Fewer would move between cores more
// often, and a producer that waits for room must watch them all.
inline constexpr size_t kFinishCounts = 4;
// A pool on a device has this many streams by default. More rarely overlap any further.
inline constexpr int kStreamsOfDevicePool = 4;

// Slots go to and from the object table's lock this many at a time, and it holds this many ready.
inline constexpr size_t kSlotsAtOnce = 32;
inline constexpr size_t kRingIds = 2048;
// A dropped object is polled for one or two of these periods, in which a full window of tiny steps
// finishes. A longer one would delay a release behind an earlier drop that is stuck.
inline constexpr std::chrono::milliseconds kPollingOfDrops{1};

// A list of waits that is longer than this is not searched one by one.
inline constexpr size_t kFewWaits = 16;
// Explain shows this many streams, instructions of each, reasons of each, and blocked producers.
inline constexpr size_t kMaxExplained = 8;
// What the process keeps for finishing accepted work when memory has run out. It is never touched.
inline constexpr size_t kMemoryReserve = 8 << 20;

// A byte count above this is a negative number that has been converted.
inline constexpr uint64_t kMaxBytes = uint64_t{1} << 48;
inline constexpr size_t kMaxNameBytes = 1 << 16;  // A longer name is cut.

// Limits that follow from the widths of fields in a message, a handle or the intake word.
inline constexpr int kSlotBits = 26;
inline constexpr size_t kMaxOperands = 0xffff;
inline constexpr size_t kMaxSupplementWords = 1 << 17;
inline constexpr size_t kMaxStreams = 0xffff;
inline constexpr size_t kMaxStreamsPerDevice = 1024;
inline constexpr int kMaxLookAhead = 63;
inline constexpr int kMaxInFlight = 1 << 24;

}  // namespace eagervm::internal
