// Bodies that run in parallel, and whose results are combined in push order.
//
//     rwflow::Object<double> total = storage.object(0.0, "total");
//     for (const rwflow::Buffer<double>& part : values.split(64)) {
//         storage.push([](auto in, double& sum) { sum = std::accumulate(in.begin(), in.end(), sum); },
//                      rwflow::read(part), rwflow::reduce(total, std::plus<>{}));
//     }
#pragma once

#include <rwflow/detail/reductions.hpp>
#include <rwflow/host_guard.hpp>

namespace rwflow {

/// The body gets a `T&` of its own, which starts as `identity`. When the body has ended, an operation that is ordered
/// as a `write` of the target sets it to `combine(std::move(target), std::move(partial))`.
///
/// `identity` may also be a function that returns the value. It is called just before the body.
/// `combine` and that function are copied for each push. The result borrows the target, as any access does.
template <class T, class Combine, class Identity = T>
auto reduce(const Object<T>& target, Combine combine, Identity identity, detail::Caller caller = detail::here()) {
    using Start = decltype(detail::start_from<T>(std::move(identity)));
    return detail::ObjectReduction<T, Combine, Start>{write(target, caller), std::move(combine),
                                                      detail::start_from<T>(std::move(identity))};
}
/// A sum starts from `T{}`.
template <class T, class Operand>
auto reduce(const Object<T>& target, std::plus<Operand> combine, detail::Caller caller = detail::here()) {
    return detail::ObjectReduction<T, std::plus<Operand>, detail::StartEmpty<T>>{write(target, caller), combine, {}};
}

/// The same for each element. The body gets a `View<T>` as long as the target, with `identity` in every element.
template <class T, class Combine>
auto reduce(const Buffer<T>& target, Combine combine, const std::type_identity_t<T>& identity,
            detail::Caller caller = detail::here()) {
    return detail::ElementReduction<detail::ViewAccess<T>, Combine>{write(target, caller), std::move(combine),
                                                                    identity};
}
template <class T, class Operand>
auto reduce(const Buffer<T>& target, std::plus<Operand> combine, detail::Caller caller = detail::here()) {
    return rwflow::reduce(target, combine, T{}, caller);
}

/// The same for a box of a grid. The body gets a `GridView` with the box's coordinates, and strides of its own.
template <class T, std::size_t Rank, GridLayout Layout, class Combine>
auto reduce(const Grid<T, Rank, Layout>& target, Combine combine, const std::type_identity_t<T>& identity,
            detail::Caller caller = detail::here()) {
    return detail::ElementReduction<detail::GridAccess<T, Rank, Layout>, Combine>{write(target, caller),
                                                                                  std::move(combine), identity};
}
template <class T, std::size_t Rank, GridLayout Layout, class Operand>
auto reduce(const Grid<T, Rank, Layout>& target, std::plus<Operand> combine, detail::Caller caller = detail::here()) {
    return rwflow::reduce(target, combine, T{}, caller);
}

/// Only says what is missing.
template <class Target, class Combine>
requires(detail::Guarded<Target> && !detail::is_plus<Combine>) void reduce(const Target& /*target*/,
                                                                           Combine /*combine*/) {
    static_assert(detail::is_plus<Combine>,
                  "reduce needs an identity as its third argument, unless it combines with std::plus");
}

}  // namespace rwflow
