// Judges and prints the rows of `bench`.
#include "cli/bench.h"

#include "base/files.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SAVED_BYTES = 64 << 20, MOST_SAVED_ROWS = 4096 };
static const double NEAR_THE_BEST = 0.95, CROWDED = 0.15;

#define EACH_ROW(row, rows) for (cJSON *row = (rows) ? (rows)->child : NULL; (row); (row) = (row)->next) // NOLINT

double row_number(const cJSON *row, const char *key) {
    const cJSON *value = cJSON_GetObjectItem(row, key);
    return cJSON_IsNumber(value) ? value->valuedouble : NAN;
}

const char *row_text(const cJSON *row, const char *key) {
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(row, key));
    return text ? text : "";
}

static bool agree(const cJSON *a, const cJSON *b, const char *key) {
    return strcmp(row_text(a, key), row_text(b, key)) == 0;
}

static double speed(const cJSON *row) {
    return row_number(row, "images_per_second");
}

static bool was_loaded(const cJSON *row) {
    return cJSON_HasObjectItem(row, "loaded_images_per_second");
}

static double speed_in_use(const cJSON *row) {
    return was_loaded(row) ? row_number(row, "loaded_images_per_second") : speed(row);
}

void recommend(cJSON *rows) {
    EACH_ROW(row, rows) {
        double best = 0, fewest = INFINITY;
        int choices = 0;
        EACH_ROW(other, rows) {
            best = agree(row, other, "device") ? fmax(best, speed_in_use(other)) : best;
            choices += agree(row, other, "device");
        }
        EACH_ROW(other, rows) {
            if (agree(row, other, "device") && speed_in_use(other) >= NEAR_THE_BEST * best)
                fewest = fmin(fewest, row_number(other, "threads"));
        }
        cJSON_AddBoolToObject(row, "recommended", choices > 1 && row_number(row, "threads") == fewest);
    }
}

static void print_hardware(const cJSON *row) {
    printf("%s: %s, on %s; %s\n", printable(row_text(row, "device")), printable(row_text(row, "device_name")),
           printable(row_text(row, "host")), printable(row_text(row, "libraries")));
}

static void print_layers(const cJSON *row) {
    printf("\n%s, with --threads %.0f\nlayer  forward ms  backward ms  GFLOP/s\n", row_text(row, "device"),
           row_number(row, "threads"));
    EACH_ROW(layer, cJSON_GetObjectItem(row, "layers")) {
        char index[16] = "", rate[16] = "";
        if (row_number(layer, "index") >= 0 && layer->next)
            snprintf(index, sizeof index, "%.0f", row_number(layer, "index"));
        if (row_number(layer, "gflops") > 0)
            snprintf(rate, sizeof rate, "%.1f", row_number(layer, "gflops"));
        printf("%5s %11.3f %12.3f %8s  %s\n", index, row_number(layer, "forward_ms"), row_number(layer, "backward_ms"),
               rate, row_text(layer, "description"));
    }
}

static void print_row(const cJSON *row, const cJSON *first) {
    double seconds = row_number(row, was_loaded(row) ? "loaded_run_seconds" : "run_seconds");
    printf("%-7s %7.0f %10.*f %9.2f %6.1f%% %8.1f %8.2fx %6.2f %10s", row_text(row, "device"),
           row_number(row, "threads"), speed(row) < 100, speed(row), row_number(row, "step_ms"),
           100 * row_number(row, "spread"), row_number(row, "gflops"), speed(row) / speed(first),
           row_number(row, "cores_used"), format_bytes(row_number(row, "peak_rss_mib") * (1 << 20)).text);
    if (was_loaded(first))
        printf(" %10.*f", speed(row) < 100, row_number(row, "loaded_images_per_second"));
    printf(" %12s", isfinite(seconds) ? format_duration(seconds).text : "-");
    if (isfinite(row_number(row, "gpu_utilisation")))
        printf("  GPU %.0f%% busy", 100 * row_number(row, "gpu_utilisation"));
    if (isfinite(row_number(row, "gpu_mib")))
        printf("  %s on the GPU", format_bytes(row_number(row, "gpu_mib") * (1 << 20)).text);
    putchar('\n');
}

void print_bench(const cJSON *rows) {
    const cJSON *first = rows->child;
    bool with_data = cJSON_IsTrue(cJSON_GetObjectItem(first, "with_data"));
    printf("%s, batch %.0f, on %s data\n", printable(row_text(first, "cfg")), row_number(first, "batch"),
           with_data ? "real" : "random");
    EACH_ROW(row, rows) {
        if (row == first || !agree(row, row->prev, "device"))
            print_hardware(row);
    }
    EACH_ROW(row, rows) {
        if (cJSON_HasObjectItem(row, "layers") && !agree(row, row->next, "device"))
            print_layers(row);
    }
    printf("\ndevice  threads   images/s   ms/step  spread  GFLOP/s  speed-up  cores     memory%s    whole run\n",
           was_loaded(first) ? "  with data" : "");
    bool crowded = false;
    EACH_ROW(row, rows) {
        print_row(row, first);
        crowded |= row_number(row, "cores_awaited") > CROWDED * row_number(row, "threads");
    }
    if (crowded)
        warn("threads had to wait for cores, so these timings are too slow; repeat them on cores of your own");
    const char *gap = "\n";
    EACH_ROW(row, rows) {
        if (!cJSON_IsTrue(cJSON_GetObjectItem(row, "recommended")))
            continue;
        printf("%sOn %s, request ncpus=%.0f: the fewest within 5%% of the best%s.\n", gap, row_text(row, "device"),
               row_number(row, "threads"),
               with_data || was_loaded(row) ? ", loading included" : " (--data would include loading)");
        gap = "";
    }
}

static bool take_saved_rows(const char *path, cJSON *saved, cJSON *rows) {
    bool ok = cJSON_IsArray(saved) && saved->child && cJSON_GetArraySize(saved) <= MOST_SAVED_ROWS;
    while (ok && saved->child) {
        cJSON *row = cJSON_DetachItemFromArray(saved, 0);
        cJSON_AddItemToArray(rows, row);
        cJSON_DeleteItemFromObject(row, "source");
        ok = row_text(row, "device")[0] && row_number(row, "threads") >= 1 && speed(row) > 0 &&
             cJSON_AddStringToObject(row, "source", path);
    }
    return ok || fail("%s: these are not results of bench; save them with `trainer bench CFG --json > FILE`", path);
}

bool read_saved_rows(const char *const *paths, int count, cJSON *rows) {
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        size_t size;
        char *text = (char *)read_file(paths[i], MOST_SAVED_BYTES, &size);
        cJSON *saved = cJSON_Parse(text);
        ok = text && take_saved_rows(paths[i], saved, rows);
        cJSON_Delete(saved);
        free(text);
    }
    return ok;
}

// The first row from that file with the same device and threads.
static const cJSON *counterpart(const cJSON *rows, const cJSON *row, const char *path) {
    EACH_ROW(other, rows) {
        if (strcmp(row_text(other, "source"), path) == 0 && agree(row, other, "device") &&
            row_number(row, "threads") == row_number(other, "threads"))
            return other;
    }
    return NULL;
}

static void print_pair(const cJSON *a, const cJSON *b) {
    const double cells[] = {speed(a), row_number(a, "cores_used"), speed(b), row_number(b, "cores_used"),
                            speed(b) / speed(a)};
    for (int i = 0; i < COUNT_OF(cells); i++)
        if (isfinite(cells[i]))
            printf(" %11.*f", cells[i] < 100 ? 2 : 0, cells[i]);
        else
            printf(" %11s", "-");
    putchar('\n');
}

void print_comparison(const cJSON *rows, const char *const *paths) {
    const cJSON *best[2] = {NULL, NULL};
    for (int side = 0; side < 2; side++) {
        EACH_ROW(row, rows) {
            if (row != counterpart(rows, row, paths[side]))
                continue;
            if (!best[side])
                printf("%c  %s: %s, batch %.0f\n", 'A' + side, printable(paths[side]), printable(row_text(row, "cfg")),
                       row_number(row, "batch"));
            if (!best[side] || !agree(row, row->prev, "device")) {
                fputs("   ", stdout);
                print_hardware(row);
            }
            best[side] = speed(best[side]) >= speed(row) ? best[side] : row;
        }
    }
    if (!agree(best[0], best[1], "cfg") || fabs(row_number(best[0], "batch") - row_number(best[1], "batch")) > 0)
        warn("these results are for different networks or batches, so their speeds do not compare the machines");
    puts("\ndevice  threads  A images/s     A cores  B images/s     B cores       B / A");
    EACH_ROW(row, rows) {
        const cJSON *a = counterpart(rows, row, paths[0]), *b = counterpart(rows, row, paths[1]);
        if (row != (a ? a : b))
            continue;
        printf("%-7s %7.0f", printable(row_text(row, "device")), row_number(row, "threads"));
        print_pair(a, b);
    }
    printf("%-15s", "the best");
    print_pair(best[0], best[1]);
}
