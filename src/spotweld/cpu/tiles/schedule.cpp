#include "spotweld/cpu/tiles/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "spotweld/cpu/pieces.h"
#include "spotweld/kernel/analysis.h"

namespace spotweld::cpu {
namespace {

using Form = ProductSchedule::Form;
using Packing = ProductSchedule::Packing;

/// Packing a panel costs about as much as five rows' products with it.
constexpr int64_t kMostBlockRows = 512;
/// Up to here, dot products are faster than packing.
constexpr int64_t kMostDotRows = 24;
constexpr int64_t kDotBlock = 8192;
/// A multiple of the rows of each tile, with its tail.
constexpr int64_t kGroupRows = 24;
constexpr int64_t kMostBlockKeys = 512;
/// A smaller factor is likely to be in the cache.
constexpr double kLeastPrefetchedBytes = 1 << 15;
/// Past this, counting through the summed axes costs less than a plan's table of them.
constexpr int64_t kLongestTable = 1 << 14;
/// In additions, for one step.
constexpr int kMostEpilogueWork = 100;

struct TileShape {
  int rows;
  int vectors;
  double efficiency;  ///< It falls as each multiply-add needs more loads.
};

// A tile's totals, a row of the panel and one element of the other factor fill the registers.
constexpr std::array kWideShapes{TileShape{6, 4, 1}, TileShape{8, 3, 0.98}, TileShape{8, 2, 0.92},
                                 TileShape{10, 1, 0.7}};
constexpr std::array kNarrowShapes{TileShape{6, 2, 1}, TileShape{4, 3, 0.97},
                                   TileShape{10, 1, 0.6}};

class TileScheduler {
 public:
  TileScheduler(const Kernel& kernel, const Machine& machine, std::vector<ProductExprs> products)
      : kernel_(kernel), machine_(machine), products_(std::move(products)) {
    schedule_.is_attention = kernel[products_.back().sum].flag == ExprFlag::Attention;
    schedule_.dtype = kernel[products_[0].sum].dtype;
    schedule_.lanes = machine.vector_bytes / byte_size(schedule_.dtype);
  }

  const char* objection() {
    const AxisSet domain = kernel_.effects[0].axes;
    const auto is_store = [&](const Effect& effect) {
      return effect.kind == Effect::Kind::Store && effect.axes == domain;
    };
    if (!std::ranges::all_of(kernel_.effects, is_store) || products_.size() > kMostProducts ||
        live_exprs(kernel_, ExprKind::Reduce).size() != products_.size())
      return "the kernel has more than an elementwise epilogue";
    std::vector<AxisId> axes = members(domain);
    std::ranges::stable_sort(axes, std::greater(), [&](AxisId axis) {
      return std::abs(stride_along(kernel_, kernel_.effects[0].index, axis).value_or(0));
    });
    if (axes.empty()) return "the result has one element";
    const AxisId lanes = axes.back();

    AxisSet packed = 0;
    AxisSet unpacked = 0;
    for (const auto [sum, rows, columns] : products_) {
      packed |= kernel_[columns].axes;
      unpacked |= kernel_[rows].axes;
      if (kernel_[sum].flag == ExprFlag::Attention) continue;
      const ExprId load = plain_load(kernel_, rows);
      const AxisId along = lanes_of(sum, lanes);
      if (load == kNoExpr || !is_affine(load)) return "the rows are not plainly in memory";
      if (!has_axis(kernel_[columns].axes, along))
        return "the packed factor does not move along the lanes";
      if (has_axis(kernel_[rows].axes, along) && stride(load, along) != 1)
        return "the rows move along the lanes, but are not contiguous there";
    }
    for (const AxisId axis : std::span(axes).first(axes.size() - 1)) {
      (!has_axis(packed, axis)                              ? schedule_.row_axes
       : has_axis(unpacked, axis) || schedule_.is_attention ? schedule_.stack_axes
                                                            : schedule_.column_axes)
          .push_back(axis);
    }
    schedule_.column_axes.push_back(lanes);
    return nullptr;
  }

  TileSchedule run() && {
    TileNumbers& numbers = schedule_.numbers;
    numbers.rows = volume_of(schedule_.row_axes);
    for (const ProductExprs& exprs : products_) schedule_.products.push_back(choose_form(exprs));
    const bool are_all_dots = std::ranges::all_of(
        schedule_.products, [](const ProductSchedule& each) { return each.form == Form::Dot; });
    for (size_t i = 0; i < products_.size(); ++i) {
      choose_shape(i, are_all_dots);
      choose_packing(i);
    }
    if (schedule_.is_attention) {
      block_attention();
    } else {
      block_products();
    }
    for (size_t i = 0; i < products_.size(); ++i) {
      write_tables(i);
      plan_row_prefetches(i);
    }
    numbers.coordinates = reserve(numbers.block_rows * std::ssize(schedule_.row_axes) * 8);
    choose_epilogue();
    share_work();
    const ProductSchedule& last = schedule_.products.back();
    schedule_.name = schedule_.is_attention        ? "attention"
                     : are_all_dots                ? "dot products"
                     : last.form == Form::Blocks   ? "integer tiles"
                     : last.form == Form::Lanewise ? "depthwise tiles"
                                                   : "tiles";
    return std::move(schedule_);
  }

 private:
  int64_t extent(AxisId axis) const { return kernel_.axis(axis).extent; }
  int64_t bytes(int64_t elements) const { return elements * byte_size(schedule_.dtype); }
  int64_t width(size_t i) const { return int64_t{schedule_.products[i].vectors} * schedule_.lanes; }
  bool is_values(const ProductExprs& exprs) const {
    return kernel_[exprs.sum].flag == ExprFlag::Attention;
  }

  int64_t volume_of(const std::vector<AxisId>& axes) const {
    int64_t volume = 1;
    for (const AxisId axis : axes) volume *= extent(axis);
    return volume;
  }

  /// The products that make attention's scores have their vectors along the keys.
  AxisId lanes_of(ExprId sum, AxisId result_lanes) const {
    const ExprId last = products_.back().sum;
    return schedule_.is_attention && sum != last ? std::countr_zero(kernel_[last].bound)
                                                 : result_lanes;
  }
  AxisId lanes_of(const ProductExprs& exprs) const {
    return lanes_of(exprs.sum, schedule_.lane_axis());
  }

  bool is_affine(ExprId load) const {
    return load != kNoExpr &&
           std::ranges::all_of(kernel_[load].index.terms(), [&](const Index::Term& term) {
             return kernel_[term.atom].kind == ExprKind::Axis;
           });
  }

  int64_t stride(ExprId load, AxisId axis) const {
    return is_affine(load) ? kernel_[load].index.coefficient_of(kernel_.axis(axis).variable) : 0;
  }

  /// Whether the last of these axes could walk a load through all of them.
  bool are_one_run(ExprId load, const std::vector<AxisId>& axes) const {
    for (size_t i = 1; i < axes.size(); ++i) {
      if (!is_affine(load) || stride(load, axes[i - 1]) != stride(load, axes[i]) * extent(axes[i]))
        return false;
    }
    return true;
  }

  int64_t reserve(int64_t count) {
    return std::exchange(schedule_.local_bytes,
                         schedule_.local_bytes + round_up(count, kCacheLine));
  }

  ProductSchedule choose_form(const ProductExprs& exprs) const {
    ProductSchedule product;
    const ExprId columns = main_load(kernel_, exprs.columns);
    product.depth = members(kernel_[exprs.sum].bound);
    std::ranges::stable_sort(product.depth, std::greater(),
                             [&](AxisId axis) { return std::abs(stride(columns, axis)); });
    if (is_values(exprs)) {
      product.has_unit_step = true;
      return product;
    }
    if (kernel_[exprs.sum].flag == ExprFlag::Quantized) {
      product.form = Form::Blocks;
      return product;
    }
    const ExprId rows = plain_load(kernel_, exprs.rows);
    const AxisId inner = product.depth.back();
    const AxisId lanes = lanes_of(exprs);
    product.is_flat = are_one_run(plain_load(kernel_, exprs.columns), product.depth);
    product.has_column_table = !product.is_flat && is_affine(plain_load(kernel_, exprs.columns)) &&
                               volume_of(product.depth) <= kLongestTable;
    product.has_table = !are_one_run(rows, product.depth);
    product.has_unit_step = !product.has_table && stride(rows, inner) == 1;
    const int64_t most_rows = schedule_.is_attention ? 4 : kMostDotRows;
    // Adding up a vector's lanes costs as much as a few of its multiply-adds.
    const bool is_deep = extent(inner) >= 4 * schedule_.lanes || schedule_.numbers.rows <= 4;
    if (has_axis(kernel_[exprs.rows].axes, lanes)) {
      product.form = Form::Lanewise;
    } else if (product.depth.size() == 1 && product.has_unit_step && stride(columns, inner) == 1 &&
               ((schedule_.numbers.rows <= most_rows && is_deep) ||
                (2 * extent(lanes) <= schedule_.lanes && extent(inner) >= 2 * extent(lanes) * 4))) {
      product.form = Form::Dot;
    }
    return product;
  }

  void choose_shape(size_t i, bool are_all_dots) {
    ProductSchedule& product = schedule_.products[i];
    const int64_t rows = schedule_.numbers.rows;
    // Keys fill whole panels of the widest shape, so that all lengths share their code.
    const bool has_keys = lanes_of(products_[i]) != schedule_.lane_axis();
    const int64_t columns =
        round_up(extent(lanes_of(products_[i])), has_keys ? 4 * schedule_.lanes : 1);
    const int64_t vectors = ceil_div(columns, schedule_.lanes);
    const bool is_wide = machine_.vector_registers >= 32;
    const std::span shapes = is_wide ? std::span<const TileShape>(kWideShapes) : kNarrowShapes;
    TileShape shape = *std::ranges::min_element(shapes, {}, [&](const TileShape& each) {
      return static_cast<double>(round_up(vectors, each.vectors)) / each.efficiency;
    });
    product.tail_rows = shape.vectors > 2 || (!is_wide && shape.vectors == 2) ? 2 : 4;
    if (rows <= 2) {
      // Longer runs of memory, and enough totals to hide the latency of a multiply-add.
      const int64_t panels = ceil_div(vectors, is_wide ? 8 : 4);
      shape = {static_cast<int>(rows), static_cast<int>(ceil_div(vectors, panels)), 1};
      product.tail_rows = shape.rows;
    }
    product.rows = shape.rows;
    product.vectors = shape.vectors;
    // Widening the bytes takes registers.
    if (product.form == Form::Blocks && !machine_.multiplies_bytes && shape.vectors > 1)
      product.rows = std::min(product.rows, 4);
    if (product.form == Form::Dot) {
      product.tail_rows = product.rows = static_cast<int>(rows <= 2 ? rows : is_wide ? 4 : 2);
      product.columns = std::min<int>(rows == 1 ? 8 : 4, 2 * schedule_.lanes);
      while (product.columns >= 2 * columns) product.columns /= 2;
      if (are_all_dots) product.vectors = static_cast<int>(ceil_div(8, schedule_.lanes));
    }
    product.is_ragged = columns % width(i) != 0 || has_keys;
  }

  bool is_bfloat(ExprId factor) const {
    const ExprNode& node = kernel_[factor];
    return node.kind == ExprKind::Apply && node.fn == Fn::Cast &&
           kernel_[node.operands[0]].dtype == DType::BF16;
  }

  void choose_packing(size_t i) {
    ProductSchedule& product = schedule_.products[i];
    ProductNumbers& numbers = schedule_.numbers.products.at(i);
    const ProductExprs& exprs = products_[i];
    const ExprId load = main_load(kernel_, exprs.columns);
    const AxisId inner = product.depth.back();
    const int64_t along = stride(load, lanes_of(exprs));
    numbers.depth = volume_of(product.depth);
    numbers.pitch = stride(load, inner);
    numbers.row_step = is_values(exprs) ? 1 : stride(plain_load(kernel_, exprs.rows), inner);
    if (product.form == Form::Blocks) {
      product.packing = Packing::None;
      return;
    }
    // So few values are quickly packed, which spares a short sequence code of its own.
    const bool has_few_rows = schedule_.numbers.rows <= 2 * product.rows &&
                              !(is_values(exprs) && numbers.depth <= 2 * product.rows);
    const bool is_a_panel = numbers.pitch <= width(i) && numbers.pitch % schedule_.lanes == 0;
    if (product.form == Form::Dot) {
      product.packing = Packing::None;
    } else if (product.is_flat && along == 1 && load == plain_load(kernel_, exprs.columns) &&
               (load == exprs.columns ? has_few_rows || is_a_panel
                                      : schedule_.numbers.rows <= product.rows)) {
      product.packing = Packing::None;
      product.has_dense_panels = numbers.pitch == width(i);
    } else if (product.is_flat && numbers.pitch == 1 && along != 1) {
      product.packing = Packing::Transpose;
    }
    // Eager's attention rounds its weights to bfloats too.
    const bool rows_pair =
        is_values(exprs)
            ? schedule_.numbers.rows > 2 && i > 0 && schedule_.products[0].pairs_bfloats
            : is_bfloat(exprs.rows) && (product.has_unit_step || product.has_table) &&
                  (numbers.depth % 2 == 0 || (product.form == Form::Outer && !product.has_table));
    product.pairs_bfloats =
        machine_.pairs_bfloats && schedule_.dtype == DType::F32 && rows_pair &&
        is_bfloat(exprs.columns) && product.form != Form::Lanewise &&
        (product.form == Form::Dot ? plain_load(kernel_, exprs.columns) != kNoExpr
                                   : product.packing != Packing::None);
    product.has_lone_term = product.pairs_bfloats && !is_values(exprs) && numbers.depth % 2 == 1;
    product.prefetches = !schedule_.is_attention && product.is_flat && is_affine(load) &&
                         (along == 1 || numbers.pitch == 1) &&
                         kernel_.volume(kernel_[load].axes) * byte_size(kernel_[load].dtype) >=
                             kLeastPrefetchedBytes;
  }

  /// A block of a panel stays in the first cache while the rows pass it.
  int64_t depth_block(size_t i) const {
    const ProductSchedule& product = schedule_.products[i];
    const int64_t depth = schedule_.numbers.products.at(i).depth;
    if (product.form == Form::Blocks) {
      const int64_t pitch = bytes(schedule_.numbers.products.at(i).pitch);
      const int64_t most = std::max<int64_t>(machine_.first_cache_bytes / 2 / pitch, 1);
      return schedule_.numbers.rows <= product.rows ? depth
                                                    : ceil_div(depth, ceil_div(depth, most));
    }
    int64_t most =
        machine_.first_cache_bytes * 2 / 3 / bytes(width(i)) * (product.pairs_bfloats ? 2 : 1);
    most = product.form == Form::Dot ? kDotBlock : std::clamp<int64_t>(most, 64, 384);
    int64_t unit = 2 * schedule_.lanes;
    if (product.has_table) {
      // Whole cache lines of channels, with all of their taps.
      const ExprId rows = plain_load(kernel_, products_[i].rows);
      const int64_t taps = depth / extent(product.depth[0]);
      if (stride(rows, product.depth[0]) == 1 && taps <= 64)
        unit = taps * (product.pairs_bfloats ? 32 : 16);
    }
    const int64_t blocks = std::max<int64_t>((depth + most / 2) / most, 1);
    int64_t block = round_up(ceil_div(depth, blocks), unit);
    while (product.has_lone_term && depth % block == 1) block += unit;  // Each needs a whole pair.
    return std::min(block, depth);
  }

  void block_rows(int64_t point_rows, int64_t most) {
    TileNumbers& numbers = schedule_.numbers;
    numbers.point_rows = point_rows;
    numbers.line = ceil_div(ceil_div(numbers.rows, ceil_div(numbers.rows, most)), point_rows);
    numbers.block_rows = numbers.line * point_rows;
    numbers.row_blocks = ceil_div(numbers.rows, numbers.block_rows);
  }

  void reserve_panel(size_t i, int64_t panels) {
    ProductNumbers& numbers = schedule_.numbers.products.at(i);
    if (schedule_.products[i].packing == Packing::None) return;
    numbers.panel_rows = round_up(numbers.block + 1, schedule_.lanes);
    numbers.panel = reserve(bytes(panels * numbers.panel_rows * width(i)));
  }

  void block_products() {
    TileNumbers& numbers = schedule_.numbers;
    int64_t tile_rows = 1;
    for (const ProductSchedule& product : schedule_.products)
      tile_rows = std::lcm(tile_rows, product.rows);
    block_rows(tile_rows, kMostBlockRows);
    numbers.panels = ceil_div(extent(schedule_.lane_axis()), width(0));
    numbers.group_rows = round_up(kGroupRows, tile_rows);
    for (size_t i = 0; i < products_.size(); ++i) {
      ProductNumbers& product = numbers.products.at(i);
      product.block = depth_block(i);
      if (product.block < product.depth || i > 0) numbers.keeps_sums = 1;
    }
    const int64_t rows = numbers.keeps_sums != 0 ? numbers.block_rows : numbers.group_rows;
    for (size_t i = 0; i < products_.size(); ++i) {
      reserve_panel(i, 1);
      numbers.products.at(i).sums = reserve(bytes((rows + tile_rows) * width(i)));
      if (schedule_.products[i].prefetches) describe_lines(i);
    }
  }

  void describe_lines(size_t i) {
    ProductNumbers& numbers = schedule_.numbers.products.at(i);
    const ExprId load = main_load(kernel_, products_[i].columns);
    const int64_t size = byte_size(kernel_[load].dtype);
    const int64_t along = stride(load, schedule_.lane_axis());
    const bool is_by_columns = numbers.pitch == 1 && along != 1;
    numbers.runs = is_by_columns ? width(i) : numbers.block;
    numbers.run_lines = ceil_div((is_by_columns ? numbers.block : width(i)) * size, kCacheLine);
    numbers.run_bytes = (is_by_columns ? along : numbers.pitch) * size;
    numbers.block_bytes = numbers.block * numbers.pitch * size;
    numbers.panel_bytes = width(i) * along * size;
    const std::vector<AxisId>& columns = schedule_.column_axes;
    if (schedule_.numbers.panels == 1 && (columns.size() > 1 || !schedule_.stack_axes.empty()))
      numbers.panel_bytes =
          size * stride(load, columns.size() > 1 ? columns.end()[-2] : schedule_.stack_axes.back());
    if (schedule_.products[i].form != Form::Dot)
      numbers.lines = reserve((numbers.runs * numbers.run_lines + numbers.block) * 8);
  }

  /// A block of the keys and of the values stays in the second cache while the queries pass it.
  void block_attention() {
    TileNumbers& numbers = schedule_.numbers;
    const size_t last = products_.size() - 1;
    ProductNumbers& values = numbers.products.at(last);
    const int64_t value_panels = ceil_div(extent(schedule_.lane_axis()), width(last));
    int64_t row_bytes = bytes(value_panels * width(last));
    int64_t unit = 2 * schedule_.lanes;
    for (size_t i = 0; i < last; ++i) {
      row_bytes += bytes(numbers.products.at(i).depth);
      unit = std::lcm(unit, width(i));
    }
    const int64_t most = std::clamp(machine_.second_cache_bytes / 3 / row_bytes, unit,
                                    std::max(unit, kMostBlockKeys));
    values.block = round_up(ceil_div(values.depth, ceil_div(values.depth, most)), unit);
    numbers.group_rows = kGroupRows;
    block_rows(numbers.group_rows, kMostBlockRows);
    numbers.panels = 1;
    numbers.score_pitch = values.block + schedule_.lanes;
    const int64_t score_bytes = bytes((numbers.group_rows + 1) * numbers.score_pitch);
    for (size_t i = 0; i < last; ++i) {
      ProductNumbers& scores = numbers.products.at(i);
      scores.block = scores.depth;
      reserve_panel(i, values.block / width(i));
      scores.sums = reserve(score_bytes * 2);
    }
    numbers.scores = last > 0 ? numbers.products[0].sums : reserve(score_bytes);
    reserve_panel(last, value_panels);
    values.sums =
        reserve(bytes((numbers.block_rows + numbers.group_rows) * value_panels * width(last)));
    numbers.maxima = reserve(bytes(numbers.block_rows));
    numbers.totals = reserve(bytes(numbers.block_rows * schedule_.lanes));
  }

  /// Of a load at each point of these axes.
  std::vector<int64_t> offsets_of(ExprId load, const std::vector<AxisId>& axes) const {
    std::vector<int64_t> offsets{0};
    for (const AxisId axis : axes) {
      const int64_t step = stride(load, axis);
      for (const int64_t offset : std::exchange(offsets, {})) {
        for (int64_t k = 0; k < extent(axis); ++k) offsets.push_back(offset + k * step);
      }
    }
    return offsets;
  }

  /// A block's steps go through the rows' memory in order, so that each cache line is used at once.
  void write_tables(size_t i) {
    ProductSchedule& product = schedule_.products[i];
    ProductNumbers& numbers = schedule_.numbers.products.at(i);
    if (product.has_column_table) {
      numbers.column_table = std::ssize(schedule_.tables);
      std::ranges::copy(offsets_of(plain_load(kernel_, products_[i].columns), product.depth),
                        std::back_inserter(schedule_.tables));
    }
    if (!product.has_table) return;
    std::vector<std::pair<int64_t, int64_t>> terms;  // An offset, and the term's number.
    for (const int64_t offset : offsets_of(plain_load(kernel_, products_[i].rows), product.depth))
      terms.emplace_back(offset, std::ssize(terms));
    std::vector<int64_t>& tables = schedule_.tables;
    numbers.table = std::ssize(tables);
    // The last square of a transposed block has spare rows, which go past its end.
    tables.resize(tables.size() + 2 * terms.size() + static_cast<size_t>(schedule_.lanes),
                  numbers.block);
    for (int64_t first = 0; first < numbers.depth; first += numbers.block) {
      const int64_t end = std::min(first + numbers.block, numbers.depth);
      if (product.packing != Packing::None) std::sort(terms.begin() + first, terms.begin() + end);
      for (int64_t k = first; k < end; ++k) {
        tables[numbers.table + k] = terms[k].first;
        tables[numbers.table + numbers.depth + terms[k].second] = k - first;
        if (k % 2 == 1 && terms[k].first != terms[k - 1].first + 1) product.pairs_bfloats = false;
      }
    }
  }

  /// A cache line lasts for as many steps as a tile has rows, so each step fetches for one of them.
  void plan_row_prefetches(size_t i) {
    ProductSchedule& product = schedule_.products[i];
    ProductNumbers& numbers = schedule_.numbers.products.at(i);
    if (schedule_.is_attention || product.form != Form::Outer || schedule_.row_axes.empty()) return;
    const ExprId rows = plain_load(kernel_, products_[i].rows);
    const Range reach = kernel_.range_of(kernel_[rows].index);
    product.prefetches_rows = bytes(reach.high - reach.low) >= 2 * machine_.second_cache_bytes;
    if (!product.prefetches_rows) return;
    // With narrow vectors a step has time for only one more load.
    if (machine_.vector_bytes < kCacheLine && product.prefetches) {
      const bool has_larger_rows = schedule_.numbers.rows > 4 * extent(schedule_.lane_axis());
      (has_larger_rows ? product.prefetches : product.prefetches_rows) = false;
    }
    const int64_t pitch = stride(rows, schedule_.row_axes.back());
    const int64_t distance =
        std::max<int64_t>(product.rows, kCacheLine / bytes(std::max<int64_t>(pitch, 1)));
    std::vector<int64_t>& tables = schedule_.tables;
    numbers.ahead = std::ssize(tables);
    for (int64_t k = 0; k < (product.has_table ? numbers.depth : numbers.block); ++k) {
      const int64_t offset = product.has_table ? tables[numbers.table + k] : k * numbers.row_step;
      tables.push_back(offset +
                       (distance + k / (product.pairs_bfloats ? 2 : 1) % product.rows) * pitch);
    }
  }

  void choose_epilogue() {
    schedule_.prefetches_epilogue =
        !schedule_.is_attention &&
        (schedule_.products.back().form == Form::Outer ||
         schedule_.products.back().form == Form::Blocks) &&
        bytes(static_cast<int64_t>(kernel_.volume(kernel_.effects[0].axes))) >=
            machine_.second_cache_bytes;
    std::vector<ExprId> roots;
    for (const Effect& effect : kernel_.effects) roots.push_back(effect.value);
    int work = 0;
    for (const ExprId id : cone_of(kernel_, roots)) work += cost_of(kernel_[id]);
    int vectors = schedule_.products.back().vectors;
    const int64_t columns = extent(schedule_.lane_axis());
    while (vectors > 1 && vectors * work > kMostEpilogueWork)
      vectors = vectors % 2 == 0 ? vectors / 2 : 1;
    schedule_.epilogue_vectors = vectors;
    schedule_.has_ragged_epilogue = columns % (int64_t{vectors} * schedule_.lanes) != 0;
  }

  void share_work() {
    const TileNumbers& numbers = schedule_.numbers;
    const int64_t outer_columns = volume_of(schedule_.column_axes) / extent(schedule_.lane_axis());
    const int64_t lines =
        volume_of(schedule_.stack_axes) * numbers.row_blocks * outer_columns * numbers.panels;
    double work = work_of(kernel_) / 2;
    for (const ProductExprs& exprs : products_) {
      const ExprNode& sum = kernel_[exprs.sum];
      double words = kernel_.volume(kernel_[exprs.columns].axes);
      if (sum.flag == ExprFlag::Quantized) {
        words *= std::bit_cast<QuantizedBlocks>(sum.id).steps;
        work += words * static_cast<double>(numbers.rows);
      }
      work += 4 * words;
    }
    schedule_.pieces = {.points = lines * numbers.line, .line = numbers.line, .keeps_lines = true};
    schedule_.pieces.most_tasks = schedule_.pieces.most_pieces =
        tasks_for(work, schedule_.pieces.points);
  }

  const Kernel& kernel_;
  const Machine& machine_;
  std::vector<ProductExprs> products_;
  TileSchedule schedule_;
};

}  // namespace

std::optional<TileSchedule> schedule_tiles(const Kernel& kernel, const Machine& machine,
                                           const char*& objection) {
  std::vector<ProductExprs> products = find_products(kernel);
  objection = "the kernel has no contraction";
  if (products.empty()) return std::nullopt;
  const bool needs_tiles = std::ranges::any_of(products, [&](const ProductExprs& each) {
    return kernel[each.sum].flag != ExprFlag::Contraction;
  });
  TileScheduler scheduler(kernel, machine, std::move(products));
  objection = scheduler.objection();
  if (objection == nullptr) return std::move(scheduler).run();
  if (needs_tiles) fail(ErrorKind::Internal, "only tiles can take this kernel, but {}", objection);
  return std::nullopt;
}

}  // namespace spotweld::cpu
