#include "report/suspects.h"

#include "base/csv.h"
#include "base/memory.h"
#include "base/write.h"
#include "report/page.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 5000, MOST_PICTURES = 60 }; // of one fold, and of the page

typedef struct {
    const Suspects *all;
    int image, label;
    double doubt;
    JudgedBox worst;
} Suspect;

struct Suspects {
    const Split *split;
    const Strings *names;
    int fold_number;
    cJSON *fold;
    Mistakes shown;
    Suspect items[2 * MOST_ROWS];
    size_t count;
};

Suspects *suspects_open(const Split *split, const Strings *names, int fold_number, cJSON *fold) {
    Suspects *suspects = allocate(1, sizeof *suspects);
    if (suspects)
        suspects->split = split, suspects->names = names, suspects->fold_number = fold_number, suspects->fold = fold;
    return suspects;
}

static int by_doubt(const void *left, const void *right) {
    const Suspect *a = left, *b = right;
    return a->doubt != b->doubt ? (a->doubt < b->doubt) - (a->doubt > b->doubt) : a->image - b->image;
}

static void keep_worst(Suspects *suspects) {
    qsort(suspects->items, suspects->count, sizeof(Suspect), by_doubt);
    suspects->count = MIN(suspects->count, MOST_ROWS);
}

void suspects_offer(void *context, const Mistake *mistake) {
    Suspects *suspects = context;
    Mistake ranked = *mistake;
    ranked.severity = mistake->doubt;
    mistakes_offer(&suspects->shown, &ranked);
    if (suspects->count == COUNT_OF(suspects->items))
        keep_worst(suspects);
    if (mistake->doubt > 0)
        suspects->items[suspects->count++] =
            (Suspect){suspects, mistake->image, mistake->label, mistake->doubt, mistake->worst};
}

static bool write_row(FILE *stream, const void *context) {
    const Suspect *suspect = context;
    const Suspects *all = suspect->all;
    const JudgedBox *worst = &suspect->worst;
    const float sides[] = {worst->box.x, worst->box.y, worst->box.w, worst->box.h};
    bool detector = all->split->index->detector;
    int column = 0;
    csv_text(stream, &column, split_path(all->split, suspect->image).text);
    csv_number(stream, &column, worst->label);
    csv_text(stream, &column, strings_at(all->names, worst->label));
    csv_number(stream, &column, worst->confidence > 0 ? worst->confidence : NAN);
    for (int i = 0; detector && i < COUNT_OF(sides); i++)
        csv_number(stream, &column, sides[i]);
    csv_text(stream, &column, detector ? BOX_RESULT_NAMES[worst->result] : strings_at(all->names, suspect->label));
    csv_number(stream, &column, all->fold_number);
    csv_end(stream, &column, 0);
    return true;
}

bool suspects_close(Suspects *suspects) {
    cJSON *rows = json_add_array(suspects->fold, "rows");
    bool ok = true;
    keep_worst(suspects);
    for (size_t i = 0; ok && i < suspects->count; i++) {
        char *text = text_written_by(write_row, &suspects->items[i]);
        cJSON *row = json_add_object(rows, NULL);
        json_add_number(row, "severity", suspects->items[i].doubt);
        json_add_string(row, "text", text ? text : "");
        ok = text != NULL;
        free(text);
    }
    mistakes_show(json_add_array(suspects->fold, "pictures"), &suspects->shown, suspects->split);
    free(suspects);
    return ok;
}

// Each fold's list is ranked already. The result refers to their items.
static cJSON *merged(const cJSON *folds, const char *key, int most) {
    cJSON *next[INT8_MAX], *all = cJSON_CreateArray();
    int count = 0;
    EACH_JSON(fold, folds) {
        if (count < COUNT_OF(next))
            next[count++] = cJSON_GetArrayItem(cJSON_GetObjectItem(fold, key), 0);
    }
    for (int best = 0; count > 0 && most-- > 0; next[best] = next[best]->next) {
        for (int i = 0; i < count; i++)
            if (next[i] && (!next[best] || json_number(next[i], "severity") > json_number(next[best], "severity")))
                best = i;
        if (!next[best])
            break;
        json_add(all, NULL, cJSON_CreateObjectReference(next[best]->child));
    }
    return all;
}

static bool write_table(FILE *stream, const void *figures) {
    const cJSON *rows = cJSON_GetObjectItem(figures, "rows");
    bool detector = strcmp(json_string(figures, "kind"), "detector") == 0;
    csv_heading(stream, detector ? CSV_BOX_COLUMNS ",result,fold" : CSV_CLASS_COLUMNS ",true_name,fold");
    EACH_JSON(row, rows) fputs(json_string(row, "text"), stream);
    return true;
}

bool suspects_write(const cJSON *folds, cJSON *figures, const char *page, const char *table) {
    json_add(figures, "mistakes", merged(folds, "pictures", MOST_PICTURES));
    if (!page_write(page, figures))
        return false;
    return (json_add(figures, "rows", merged(folds, "rows", INT_MAX)) || fail("out of memory")) &&
           write_file(table, write_table, figures);
}
