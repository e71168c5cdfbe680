// Decides which nodes of a host's graph run together as a region, and when.
#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "spotweld/support/device.h"

namespace spotweld {

enum class NodeKind : uint8_t {
  Input,     ///< Memory that the caller owns. Any two inputs may overlap on a later call.
  Compute,   ///< Ours.
  View,      ///< Ours, but no work: it joins a region only beside a node that computes.
  Fallback,  ///< The host's. It writes to nothing that it did not allocate.
  Barrier,   ///< The host's, and may do anything: no node moves across it.
};

/// What a front end knows of one node. Nodes are named by their position in program order.
struct NodeFacts {
  NodeKind kind = NodeKind::Barrier;
  std::vector<int> inputs = {};
  std::vector<int> aliases = {};  ///< The inputs whose memory its result may share.
  std::vector<int> writes = {};   ///< The inputs that a Compute node mutates.
  int64_t bytes = 0;              ///< What it allocates when run alone, on the example sizes.
  int primitives = 0;             ///< The size of a Compute node's decomposition.
  bool draws = false;             ///< From the host's generator. Such nodes keep their order.
  DeviceId device = kCpu;         ///< Of a node of ours. A region has one.
  /// Its sizes grow with a cache. It shares a region only with its like, so that the others' plans
  /// serve every length.
  bool grows = false;
};

/// A region, or else nodes for the host to run one by one. Both are in program order.
struct Segment {
  bool fused = false;
  std::vector<int> nodes;

  bool operator==(const Segment&) const = default;
};

/// Orders the nodes into steps that have the program's effect.
///
/// The host's nodes keep their order. Ours wait until one of those needs them, so that work on
/// either side of a fallback can fuse:
///
///   a = linear(x); b = silu(a); c = linear(x); d = b * c   ->   a; c; {b, d}
///
/// They stop waiting when that would keep more memory alive than running them does.
///
/// Unless `single_ops`, a graph whose whole work is one primitive is left to the host, whose
/// kernel for it costs no compilation.
std::vector<Segment> form_segments(std::span<const NodeFacts> nodes, bool single_ops);

/// By node: the last node that may change its memory, or -1. Memory that the user can get hold of,
/// through an input or a barrier, may change after every node.
std::vector<int> last_changes(std::span<const NodeFacts> nodes);

}  // namespace spotweld
