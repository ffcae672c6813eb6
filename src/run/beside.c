#include "run/beside.h"

#include "dataset/names.h"
#include "run/checkpoint.h"

#include <stdlib.h>
#include <string.h>

// Training writes its other files beside <base>_final.weights and the other weights files.
bool find_beside(const char *weights, const char *cfg, const char *extension, Path *path) {
    Path stems[] = {path_stem(weights), path_stem(weights), path_stem(cfg ? cfg : weights)};
    char *suffix = strrchr(stems[0].text, '_');
    stems[0].text[suffix ? suffix - stems[0].text : 0] = '\0';
    for (int i = 0; i < 2 * COUNT_OF(stems); i++)
        if (path_format(path, "%s/%s%s%s", path_folder(weights).text, stems[i / 2].text, i % 2 ? "" : SPARING_INFIX,
                        extension) &&
            path_exists(path->text))
            return true;
    return false;
}

bool read_names_beside(const char *weights, const char *cfg, int classes, Strings *names) {
    Path path;
    if (!find_beside(weights, cfg, ".names", &path))
        return true;
    return read_names(path.text, names) &&
           (names->count == classes ||
            fail("%s: there are %d names for the network's %d classes; fix the file, or name others with --data",
                 path.text, names->count, classes));
}

bool find_run(const char *weights, Path *prefix) {
    Path file;
    if (!find_beside(weights, NULL, ".split", &file) && !find_beside(weights, NULL, ".checkpoint", &file))
        return false;
    *(char *)path_extension(file.text) = '\0';
    if (strcmp(path_extension(file.text), SPARING_INFIX) == 0)
        *(char *)path_extension(file.text) = '\0';
    *prefix = file;
    return true;
}

bool has_checkpoint(const char *prefix) {
    return path_exists(path_with_suffix(prefix, ".checkpoint").text) ||
           path_exists(path_with_suffix(prefix, ".checkpoint.previous").text);
}

cJSON *read_run_header(const char *prefix) {
    cJSON *header = checkpoint_read_header(path_with_suffix(prefix, ".checkpoint").text);
    return header ? header : checkpoint_read_header(path_with_suffix(prefix, ".checkpoint.previous").text);
}

bool read_run_identity(const char *prefix, uint64_t *seed, uint64_t *fingerprint) {
    cJSON *header = read_run_header(prefix);
    const cJSON *state = cJSON_GetObjectItem(header, "state");
    if (state) {
        *seed = strtoull(json_string(state, "seed"), NULL, 16);
        *fingerprint = strtoull(json_string(state, "data_fingerprint"), NULL, 16);
    }
    cJSON_Delete(header);
    return state != NULL;
}
