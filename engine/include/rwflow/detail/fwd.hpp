// What the public headers share. Nothing in `rwflow::detail` is part of the API.
#pragma once

#define RWFLOW_API __attribute__((visibility("default")))

namespace rwflow::detail {

class Core;
struct Frame;
struct GroupSet;
struct Internals;
struct Operation;
class PushList;
struct Region;
struct ResourceState;
struct Variable;

}  // namespace rwflow::detail
