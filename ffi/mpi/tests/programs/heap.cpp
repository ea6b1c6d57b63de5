// Under `onesided run --share-heap`, neighbours map what `new` gives.
#include <memory>
#include <new>
#include <vector>

#include "heap.h"

struct alignas(4096) Page {
    char bytes[4096];
};

int main() {
    start();
    std::vector<int> grown;
    for (int i = 0; i < 100000; i++) grown.push_back(i);
    auto pages = std::make_unique<Page[]>(10);
    CHECK(reinterpret_cast<size_t>(pages.get()) % alignof(Page) == 0 && grown[54321] == 54321);
    CHECK(is_mapped(grown.data(), grown.size() * sizeof(int)) && is_mapped(pages.get(), 10 * sizeof(Page)));
    try {
        grown.reserve(grown.max_size());
        CHECK(false);
    } catch (const std::bad_alloc &) {
    }
    MPI_Finalize();
}
