#include "record.h"

#include "describe.h"
#include "descriptors.h"
#include "edges.h"
#include "frames.h"
#include "ndarray.h"
#include "passes.h"
#include "references.h"
#include "run_counts.h"
#include "text.h"

#define SPARE_ROWS 65536 /* lets the adapters append without a copy; untouched pages cost nothing */
#define NODE_COST 3      /* in edges, for dividing the work */

static void *reserve(HgWalker *w, HgVector *vector, int64_t rows, size_t width)
{
    if (!w->status && !hg_vector_reserve(vector, (size_t)(rows + SPARE_ROWS) * width))
        w->status = HG_NO_MEMORY;
    vector->used = w->status ? 0 : (size_t)rows * width;
    return vector->data;
}

static void allocate_rows(HgWalker *w, int64_t objects, int64_t nodes, int64_t edges)
{
    HgHeap *heap = w->heap;
    if (nodes > w->options->limit || edges > w->options->limit)
        w->status = HG_TOO_LARGE;
    reserve(w, &heap->indptr, nodes + 1, sizeof(int32_t));
    reserve(w, &heap->descriptor, nodes, sizeof(int32_t));
    reserve(w, &heap->flags, nodes, sizeof(uint8_t));
    reserve(w, &heap->address_low, objects, sizeof(uint16_t));
    reserve(w, &heap->external, nodes, sizeof(int32_t));
    reserve(w, &heap->indices, edges, sizeof(int32_t));
    reserve(w, &heap->names, edges, sizeof(uint32_t));
    if (!w->status && !(w->shared->text_of = hg_allocate_zeroed((size_t)nodes * sizeof(uint32_t))))
        w->status = HG_NO_MEMORY;
}

static uint8_t flags_of(PyObject *object, HgLayout *layout)
{
    uint8_t flags = layout->traits & HG_TRAIT_HIDDEN ? HG_HIDDEN : 0;
    if (layout->reading == HG_DIRECT && layout->family != HG_LRU_LINK
        && (!PyType_IS_GC(Py_TYPE(object)) || (layout->family == HG_NDARRAY && hg_ndarray_owns_objects(object))))
        flags |= HG_OPAQUE;
    return hg_is_static_type(object, layout) || hg_is_immortal(object) ? flags | HG_ROOT_INTERPRETER : flags;
}

static inline void record(HgWalker *w, PyObject *object, bool frozen)
{
    int32_t node = (int32_t)w->node_count++;
    HgLayout *layout = hg_layout(w, Py_TYPE(object));
    if (!layout)
        return;
    w->indptr[node] = (int32_t)w->edge_count;
    w->address_low[node] = (uint16_t)(uintptr_t)object;
    if (w->address_high != (uintptr_t)object >> 16) {
        w->address_high = (uintptr_t)object >> 16;
        HG_PUSH(w, w->rows->address_runs, HgAddressRunRow, (int64_t)w->address_high, node);
    }
    if (!hg_is_intact(object)) {
        w->flags[node] = 0;
        w->external[node] = 0;
        w->descriptor[node] = hg_descriptor(w, (HgDescriptorRow){layout->index, 0, 0, -1});
        return;
    }
    w->descriptor[node] = hg_describe(w, object, layout, node);
    w->flags[node] = (uint8_t)(flags_of(object, layout) | (frozen ? HG_FROZEN : 0));
    w->external[node] = hg_is_immortal(object) ? 0 : (int32_t)Py_REFCNT(object);
    /* Most installed code has never run, and so has stored nothing. */
    bool is_idle = layout->family == HG_CODE && w->recent_file.is_installed && !hg_may_have_run(object);
    if (layout->traits & HG_TRAIT_INSPECT && !is_idle)
        HG_PUSH(w, w->rows->inspect, HgInspectRow, node, (int64_t)layout->traits, (int64_t)(uintptr_t)object, Py_REFCNT(object));
    if (layout->reading != HG_LEAF)
        hg_enumerate(w, object, layout);
}

static HgVector *ordered_table(HgHeap *rows, int number)
{
    HgVector *tables[HG_ORDERED_TABLES] = {&rows->address_runs, &rows->arrays, &rows->inspect};
    return tables[number];
}

static void record_segment(HgWalker *w, const HgSegment *segment)
{
    for (size_t i = segment->first_chunk; i < segment[1].first_chunk && !hg_should_stop(w); i++) {
        HgChunk *chunk = HG_ITEMS(w->set->chunks, HgChunk *)[i];
        for (size_t at = 0, count = hg_list_members(w, chunk, false); at < count; at++) {
            uintptr_t address = (uintptr_t)hg_member(w, at, count);
            record(w, (PyObject *)address, chunk->frozen && chunk->frozen[hg_word_of(address)] & hg_bit_of(address));
        }
    }
    hg_flush(w);
}

static void sweep(void *walker)
{
    HgWalker *w = walker;
    HgHeap *heap = w->heap;
    HgShared *shared = w->shared;
    w->discovering = false;
    w->indptr = HG_ITEMS(heap->indptr, int32_t);
    w->indices = HG_ITEMS(heap->indices, int32_t);
    w->descriptor = HG_ITEMS(heap->descriptor, int32_t);
    w->external = HG_ITEMS(heap->external, int32_t);
    w->names = HG_ITEMS(heap->names, uint32_t);
    w->address_low = HG_ITEMS(heap->address_low, uint16_t);
    w->flags = HG_ITEMS(heap->flags, uint8_t);
    w->total_nodes = (int64_t)HG_COUNT(heap->external, int32_t);
    hg_name_common_edges(w);
    for (; HG_FETCH_ADD(shared->segments_taken, 1) < shared->segment_count; w->own_segments++) {
        HgSegment *segment = shared->segments + (w->is_helper ? shared->segment_count - 1 - w->own_segments : w->own_segments);
        w->node_count = segment->first_node;
        w->edge_capacity = segment[1].first_edge;
        if (w->is_helper)
            w->edge_count = segment->first_edge;
        record_segment(w, segment);
        segment->edge_count = w->edge_count - segment->first_edge;
        for (int table = 0; table < HG_ORDERED_TABLES; table++)
            segment->row_ends[table] = ordered_table(w->rows, table)->used;
    }
}

/* Cuts the chunks into segments of about equal work, each with room for its edges. */
static void divide(HgWalker *w, int64_t objects, int64_t edges)
{
    HgShared *shared = w->shared;
    HgChunk **chunks = HG_ITEMS(w->set->chunks, HgChunk *);
    size_t chunk_count = HG_COUNT(w->set->chunks, HgChunk *);
    int64_t edge = 0, share = (edges + NODE_COST * objects) / HG_SEGMENTS + 1;
    for (size_t at = 0; at < chunk_count; edge += chunks[at++]->edges) {
        int64_t node = chunks[at]->words[0].before;
        if (edge + NODE_COST * node >= share * (int64_t)shared->segment_count)
            shared->segments[shared->segment_count++] = (HgSegment){.first_chunk = at, .first_node = node, .first_edge = edge};
    }
    shared->segments[shared->segment_count] = (HgSegment){.first_chunk = chunk_count, .first_node = objects, .first_edge = edges};
}

static void append(HgWalker *w, HgVector *to, const HgVector *from, size_t start, size_t end)
{
    void *room = start < end ? hg_extend(w, to, end - start) : NULL;
    if (room)
        memcpy(room, from->data + start, end - start);
}

/* The caller's id for each of the helper's descriptors, or NULL. */
static int32_t *adopt_descriptors(HgWalker *w, HgWalker *helper)
{
    const HgDescriptorRow *rows = HG_ITEMS(helper->rows->descriptors, HgDescriptorRow);
    size_t count = HG_COUNT(helper->rows->descriptors, HgDescriptorRow);
    int32_t *ids = hg_allocate_zeroed(count * sizeof(int32_t));
    if (!ids) {
        w->status = HG_NO_MEMORY;
        return NULL;
    }
    const HgMap *shared = &helper->descriptors; /* each of the others is one object's own */
    for (size_t at = 0; shared->slots && at <= shared->mask; at++)
        if (shared->slots[at].value)
            ids[shared->slots[at].value - 1] = 1;
    for (size_t at = 0; at < count && !w->status; at++)
        ids[at] = ids[at] ? hg_descriptor(w, rows[at]) : hg_new_descriptor(w, rows[at]);
    return ids;
}

/* The first pass counts a few edges too many, so there is a gap before each of the helper's segments. */
static void take_over(HgWalker *w, HgWalker *helper)
{
    HgHeap *heap = w->heap;
    int32_t *ids = adopt_descriptors(w, helper);
    if (!ids)
        return;
    for (size_t at = w->own_segments; at < w->shared->segment_count; at++) {
        const HgSegment *segment = w->shared->segments + at;
        size_t bytes = (size_t)segment->edge_count * sizeof(int32_t);
        memmove(w->indices + w->edge_count, w->indices + segment->first_edge, bytes);
        memmove(w->names + w->edge_count, w->names + segment->first_edge, bytes);
        int32_t gap = (int32_t)(segment->first_edge - w->edge_count);
        for (int64_t node = segment->first_node, end = segment[1].first_node; node < end; node++) {
            w->indptr[node] -= gap;
            w->descriptor[node] = ids[w->descriptor[node]];
        }
        w->edge_count += segment->edge_count;
        for (int table = 0; table < HG_ORDERED_TABLES; table++)
            append(w, ordered_table(heap, table), ordered_table(helper->rows, table), segment[1].row_ends[table],
                   segment->row_ends[table]);
    }
    free(ids);
    append(w, &heap->positions, &helper->rows->positions, 0, helper->rows->positions.used);
    append(w, &heap->shapes, &helper->rows->shapes, 0, helper->rows->shapes.used);
    append(w, &w->cell_names, &helper->cell_names, 0, helper->cell_names.used);
    append(w, &w->corrections, &helper->corrections, 0, helper->corrections.used);
    heap->failed_traversals += helper->rows->failed_traversals;
}

static void subtract_edges(HgWalker *w)
{
    const int32_t *targets = w->indices;
    const uint32_t *names = w->names;
    int32_t *external = w->external;
    uint8_t *flags = HG_ITEMS(w->heap->flags, uint8_t);
    for (int64_t edge = 0, count = w->edge_count; edge < count; edge++) {
        if (edge + 64 < count)
            HG_PREFETCH(external + targets[edge + 64]);
        external[targets[edge]]--;
        if ((names[edge] & 15) == HG_NAMESPACE)
            flags[targets[edge]] |= HG_IS_NAMESPACE;
    }
    const int32_t *corrections = HG_ITEMS(w->corrections, int32_t);
    for (size_t i = 0; i < HG_COUNT(w->corrections, int32_t); i += 2)
        external[corrections[i]] += corrections[i + 1];
}

static void finish(HgWalker *w)
{
    HgHeap *heap = w->heap;
    hg_flush(w);
    subtract_edges(w);
    int32_t *indptr = HG_ITEMS(heap->indptr, int32_t);
    indptr[w->node_count] = (int32_t)w->edge_count;
    heap->indices.used = heap->names.used = (size_t)w->edge_count * sizeof(int32_t);

    const uint32_t *cells = HG_ITEMS(w->cell_names, uint32_t);
    for (size_t i = 0; i < HG_COUNT(w->cell_names, uint32_t); i += 2)
        if (indptr[cells[i]] < indptr[cells[i] + 1])
            w->names[indptr[cells[i]]] = cells[i + 1];
}

void hg_record(HgWalker *w, HgWalker *helper)
{
    int64_t objects = (int64_t)hg_set_seal(w->set), roots = w->node_count, edges = w->edge_count;
    allocate_rows(w, objects, objects + roots, edges);
    if (w->status)
        return;
    w->edge_count = 0;
    divide(w, objects, edges);
    hg_run_both(sweep, w, helper);
    if (helper && !w->status)
        take_over(w, helper);
    if (!w->status) {
        w->node_count = objects;
        w->edge_capacity = edges;
        memset(w->external + objects, 0, (size_t)roots * sizeof(int32_t));
        hg_enumerate_roots(w);
    }
    if (!w->status)
        finish(w);
}
