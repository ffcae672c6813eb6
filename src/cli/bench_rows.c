#include "cli/bench_rows.h"

#include "base/files.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

enum { MOST_SAVED_ROWS = 4096 };
static const double NEAR_THE_BEST = 0.95, CROWDED = 0.15;

static bool agree(const cJSON *a, const cJSON *b, const char *key) {
    return strcmp(json_string(a, key), json_string(b, key)) == 0;
}

static double speed(const cJSON *row) {
    return json_number(row, "images_per_second");
}

static bool was_loaded(const cJSON *row) {
    return cJSON_HasObjectItem(row, "loaded_images_per_second");
}

static double speed_in_use(const cJSON *row) {
    return was_loaded(row) ? json_number(row, "loaded_images_per_second") : speed(row);
}

void recommend(cJSON *rows) {
    EACH_JSON(row, rows) {
        double best = 0, fewest = INFINITY;
        int choices = 0;
        EACH_JSON(other, rows) {
            best = agree(row, other, "device") ? fmax(best, speed_in_use(other)) : best;
            choices += agree(row, other, "device");
        }
        EACH_JSON(other, rows) {
            if (agree(row, other, "device") && speed_in_use(other) >= NEAR_THE_BEST * best)
                fewest = fmin(fewest, json_number(other, "threads"));
        }
        json_add_bool(row, "recommended", choices > 1 && json_number(row, "threads") == fewest);
    }
}

static void print_hardware(const cJSON *row) {
    printf("%s: %s, on %s; %s\n", printable(json_string(row, "device")), printable(json_string(row, "device_name")),
           printable(json_string(row, "host")), printable(json_string(row, "libraries")));
}

static void print_layers(const cJSON *row) {
    printf("\n%s, with --threads %.0f\nlayer  forward ms  backward ms  GFLOP/s\n", json_string(row, "device"),
           json_number(row, "threads"));
    EACH_JSON(layer, cJSON_GetObjectItem(row, "layers")) {
        char index[16] = "", rate[16] = "";
        if (json_number(layer, "index") >= 0 && layer->next)
            snprintf(index, sizeof index, "%.0f", json_number(layer, "index"));
        if (json_number(layer, "gflops") > 0)
            snprintf(rate, sizeof rate, "%.1f", json_number(layer, "gflops"));
        printf("%5s %11.3f %12.3f %8s  %s\n", index, json_number(layer, "forward_ms"),
               json_number(layer, "backward_ms"), rate, json_string(layer, "description"));
    }
}

static void print_row(const cJSON *row, const cJSON *first) {
    double seconds = json_number(row, was_loaded(row) ? "loaded_run_seconds" : "run_seconds");
    printf("%-7s %7.0f %10.*f %9.2f %6.1f%% %8.1f %8.2fx %6.2f %10s", json_string(row, "device"),
           json_number(row, "threads"), speed(row) < 100, speed(row), json_number(row, "step_ms"),
           100 * json_number(row, "spread"), json_number(row, "gflops"), speed(row) / speed(first),
           json_number(row, "cores_used"), format_bytes(json_number(row, "peak_rss_mib") * (1 << 20)).text);
    if (was_loaded(first))
        printf(" %10.*f", speed(row) < 100, json_number(row, "loaded_images_per_second"));
    printf(" %12s", isfinite(seconds) ? format_duration(seconds).text : "-");
    if (isfinite(json_number(row, "gpu_utilisation")))
        printf("  GPU %.0f%% busy", 100 * json_number(row, "gpu_utilisation"));
    if (isfinite(json_number(row, "gpu_mib")))
        printf("  %s on the GPU", format_bytes(json_number(row, "gpu_mib") * (1 << 20)).text);
    putchar('\n');
}

void print_bench(const cJSON *rows) {
    const cJSON *first = rows->child;
    bool with_data = cJSON_IsTrue(cJSON_GetObjectItem(first, "with_data"));
    printf("%s, batch %.0f, on %s data\n", printable(json_string(first, "cfg")), json_number(first, "batch"),
           with_data ? "real" : "random");
    EACH_JSON(row, rows) {
        if (row == first || !agree(row, row->prev, "device"))
            print_hardware(row);
    }
    EACH_JSON(row, rows) {
        if (cJSON_HasObjectItem(row, "layers") && !agree(row, row->next, "device"))
            print_layers(row);
    }
    printf("\ndevice  threads   images/s   ms/step  spread  GFLOP/s  speed-up  cores     memory%s    whole run\n",
           was_loaded(first) ? "  with data" : "");
    bool crowded = false, hyperthreads = false;
    double cores = json_number(first, "physical_cores");
    EACH_JSON(row, rows) {
        print_row(row, first);
        crowded |= json_number(row, "cores_awaited") > CROWDED * json_number(row, "threads");
        hyperthreads |= cores > 0 && json_number(row, "threads") > cores;
    }
    if (hyperthreads)
        printf("Physical cores that this process may use: %.0f. More threads than that add little speed.\n", cores);
    if (crowded)
        warn("threads had to wait for cores, so these timings are too slow; repeat them when no other job uses the "
             "cores");
    const char *gap = "\n";
    EACH_JSON(row, rows) {
        if (!cJSON_IsTrue(cJSON_GetObjectItem(row, "recommended")))
            continue;
        printf("%sOn %s, request ncpus=%.0f: the fewest CPUs within 5%% of the best speed%s.\n", gap,
               json_string(row, "device"), json_number(row, "threads"),
               with_data || was_loaded(row) ? ", loading included" : " (--data would include loading)");
        gap = "";
    }
}

static bool take_saved_rows(const char *path, cJSON *saved, cJSON *rows) {
    bool ok = saved && cJSON_IsArray(saved) && saved->child && cJSON_GetArraySize(saved) <= MOST_SAVED_ROWS;
    while (ok && saved->child) {
        cJSON *row = json_add(rows, NULL, cJSON_DetachItemFromArray(saved, 0));
        ok = json_string(row, "device")[0] && json_number(row, "threads") >= 1 && speed(row) > 0;
        json_add_string(row, "source", path);
    }
    return ok || fail("%s: these are not results of bench; save them with `trainer bench CFG --json > FILE`", path);
}

bool read_saved_rows(const char *const *paths, int count, cJSON *rows) {
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        cJSON *saved = json_read(paths[i]);
        ok = (saved || path_exists(paths[i])) && take_saved_rows(paths[i], saved, rows);
        cJSON_Delete(saved);
    }
    return ok;
}

// The first row from that file with the same device and threads.
static const cJSON *counterpart(const cJSON *rows, const cJSON *row, const char *path) {
    EACH_JSON(other, rows) {
        if (strcmp(json_string(other, "source"), path) == 0 && agree(row, other, "device") &&
            json_number(row, "threads") == json_number(other, "threads"))
            return other;
    }
    return NULL;
}

static void print_pair(const cJSON *a, const cJSON *b) {
    const double cells[] = {speed(a), json_number(a, "cores_used"), speed(b), json_number(b, "cores_used"),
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
        EACH_JSON(row, rows) {
            if (row != counterpart(rows, row, paths[side]))
                continue;
            if (!best[side])
                printf("%c  %s: %s, batch %.0f\n", 'A' + side, printable(paths[side]),
                       printable(json_string(row, "cfg")), json_number(row, "batch"));
            if (!best[side] || !agree(row, row->prev, "device")) {
                fputs("   ", stdout);
                print_hardware(row);
            }
            best[side] = speed(best[side]) >= speed(row) ? best[side] : row;
        }
    }
    if (!agree(best[0], best[1], "cfg") || fabs(json_number(best[0], "batch") - json_number(best[1], "batch")) > 0)
        warn("these results are for different networks or batches, so their speeds do not compare the machines");
    puts("\ndevice  threads  A images/s     A cores  B images/s     B cores       B / A");
    EACH_JSON(row, rows) {
        const cJSON *a = counterpart(rows, row, paths[0]), *b = counterpart(rows, row, paths[1]);
        if (row != (a ? a : b))
            continue;
        printf("%-7s %7.0f", printable(json_string(row, "device")), json_number(row, "threads"));
        print_pair(a, b);
    }
    printf("%-15s", "the best");
    print_pair(best[0], best[1]);
}
