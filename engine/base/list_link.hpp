// Lists that allocate nothing: each item holds its own link.
#pragma once

#include <utility>

namespace rwflow::detail {

template <class Item>
struct ListLink {
    Item* next = nullptr;
    Item** from = nullptr;  // What points to the item. Null while the item is not listed.
};

template <class Item, class LinkOf>
void add_to_list(Item*& head, Item& item, LinkOf link_of) noexcept {
    link_of(item) = {head, &head};
    if (head != nullptr) {
        link_of(*head).from = &link_of(item).next;
    }
    head = &item;
}

template <class Item, class LinkOf>
void remove_from_list(Item& item, LinkOf link_of) noexcept {
    const ListLink<Item> link = std::exchange(link_of(item), {});
    if (link.from != nullptr) {
        *link.from = link.next;
    }
    if (link.next != nullptr) {
        link_of(*link.next).from = link.from;
    }
}

}  // namespace rwflow::detail
