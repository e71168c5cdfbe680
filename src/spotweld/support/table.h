#pragma once
#include <cstddef>
#include <vector>

namespace spotweld {

/// A vector that the IRs' integer ids index directly.
template <typename T>
class Table : public std::vector<T> {
 public:
  Table() = default;
  explicit Table(int size, const T& initial = T())
      : std::vector<T>(static_cast<size_t>(size), initial) {}

  decltype(auto) operator[](int id) { return std::vector<T>::operator[](static_cast<size_t>(id)); }
  decltype(auto) operator[](int id) const {
    return std::vector<T>::operator[](static_cast<size_t>(id));
  }

  int count() const { return static_cast<int>(this->size()); }

  /// Appends, and gives the new element's id.
  int add(T element) {
    this->push_back(std::move(element));
    return count() - 1;
  }
};

}  // namespace spotweld
