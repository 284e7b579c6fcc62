// Sums over runs of entries. Run r holds the entries from starts[r] up to starts[r + 1].
//
// A team of threads takes each run. So that one huge run does not hold up the rest, every TILE
// entries inside a run are summed beforehand, and every TILE of those sums again.
#pragma once
#include <loops.cuh>

constexpr i64 TILE = 256;

// How many of the first `count` keys, which ascend, are at most `bound`.
template <class Key> __device__ inline i64 count_up_to(const Key* keys, i64 count, i64 bound) {
  i64 low = 0, high = count;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (keys[middle] <= bound) low = middle + 1;
    else high = middle;
  }
  return low;
}

template <class Start> struct Runs {
  const Start* starts;
  i64 count;

  __device__ Runs(i64 address, i64 count) : starts(pointer<const Start>(address)), count(count) {}

  __device__ i64 holding(i64 entry) const {
    const i64 run = count_up_to(starts, count + 1, entry) - 1;
    return run < count ? run : -1;
  }
};

// One column of a table with `width` columns, whose rows are taken in `order` if there is one.
template <class Combine, class T, class Total> struct Column {
  const T* values;
  const i64* order;
  i64 width;

  __device__ Column(i64 address, i64 order, i64 width, i64 column)
      : values(pointer<const T>(address) + column),
        order(reinterpret_cast<const i64*>(order)),
        width(width) {}

  __device__ Total add(Total total, const Team& team, i64 begin, i64 end) const {
#pragma unroll 4
    for (i64 at = begin + team.member; at < end; at += team.size)
      total = Combine::of(total, Total(values[(order ? order[at] : at) * width]));
    return total;
  }

  // Adds what lies outside whole tiles, and leaves the range of those tiles in begin and end.
  __device__ Total add_edges(Total total, const Team& team, i64& begin, i64& end) const {
    const i64 first = divide_up(begin, TILE), last = end / TILE;
    if (first >= last) {
      total = add(total, team, begin, end);
      begin = end = 0;
      return total;
    }
    total = add(add(total, team, begin, first * TILE), team, last * TILE, end);
    begin = first, end = last;
    return total;
  }
};

struct SumArguments {
  i64 output, items, team_size, team_gap, values, order, width, starts, runs, tiles, great_tiles;
};

// With no `starts`, every tile is summed.
template <class Combine, class T, class Total, class Start>
__device__ inline void sum_tiles(const SumArguments& a) {
  const Team team(blockIdx.x, a.team_size, a.team_gap);
  Total total = 0;
  if (team.item < a.items) {
    i64 tile = team.item;
    const Column<Combine, T, Total> column(a.values, a.order, a.width, peel(tile, a.width));
    const i64 begin = tile * TILE, end = begin + TILE;
    bool needed = true;
    if (a.starts) {
      const Runs<Start> runs(a.starts, a.runs);
      const i64 run = runs.holding(begin);
      needed = run >= 0 && runs.starts[run + 1] >= end;
    }
    if (needed) total = column.add(total, team, begin, end);
  }
  total = team.fold<Combine>(total);
  if (team.item < a.items && !team.member) pointer<Total>(a.output)[team.item] = total;
}

template <class Combine, class T, class Total, class Start>
__device__ inline void sum_runs(const SumArguments& a) {
  const Team team(blockIdx.x, a.team_size, a.team_gap);
  Total total = 0;
  if (team.item < a.items) {
    i64 run = team.item;
    const i64 at = peel(run, a.width);
    const Runs<Start> runs(a.starts, a.runs);
    i64 begin = runs.starts[run], end = runs.starts[run + 1];
    using Sums = Column<Combine, Total, Total>;
    total = Column<Combine, T, Total>(a.values, a.order, a.width, at)
                .add_edges(total, team, begin, end);
    if (begin < end) total = Sums(a.tiles, 0, a.width, at).add_edges(total, team, begin, end);
    if (begin < end) total = Sums(a.great_tiles, 0, a.width, at).add(total, team, begin, end);
  }
  total = team.fold<Combine>(total);
  if (team.item < a.items && !team.member) pointer<T>(a.output)[team.item] = T(total);
}

struct ExpandArguments {
  i64 output, entries, starts, runs;
};

template <class Id, class Start> __device__ inline void expand_runs(const ExpandArguments& a) {
  const i64 entry = thread_number();
  if (entry < a.entries)
    pointer<Id>(a.output)[entry] = Runs<Start>(a.starts, a.runs).holding(entry);
}

struct StartArguments {
  i64 output, runs, ids, entries;
};

// Where each id's run starts among `ids`, which ascend.
template <class Id> __device__ inline void find_starts(const StartArguments& a) {
  const i64 run = thread_number();
  if (run <= a.runs)
    pointer<i64>(a.output)[run] = count_up_to(pointer<const Id>(a.ids), a.entries, run - 1);
}
