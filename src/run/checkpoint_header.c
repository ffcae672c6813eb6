#include "run/checkpoint_header.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *const CHECKPOINT_ARRAYS[STATE_COUNT] = {[STATE_PARAMETERS] = "weights",
                                                    [STATE_VELOCITY] = "velocities",
                                                    [STATE_SECOND_MOMENT] = "second_moments",
                                                    [STATE_AVERAGE] = "averages"};

// JSON's numbers are doubles, so hashes are hexadecimal text. cJSON would round the last digit of a measured value.
typedef enum { FIELD_COUNT, FIELD_HASH, FIELD_REAL } FieldKind;

#define FIELD(kind, name)                                                                                              \
    { #name, FIELD_##kind, offsetof(RunState, name), sizeof((RunState){0}.name) }
static const struct {
    const char *name;
    FieldKind kind;
    size_t offset, size;
} FIELDS[] = {
    // These are in the order of version 1.
    FIELD(HASH, seed),
    FIELD(HASH, data_fingerprint),
    FIELD(HASH, starting_weights),
    FIELD(COUNT, step),
    FIELD(COUNT, optimiser_step),
    FIELD(COUNT, seen),
    FIELD(COUNT, averaging),
    FIELD(COUNT, final_step),
    FIELD(REAL, loss),
    FIELD(REAL, average_loss),
    FIELD(REAL, seconds),
    FIELD(COUNT, validated_step),
    FIELD(COUNT, best_step),
    FIELD(COUNT, validations_since_best),
    FIELD(REAL, best_score),
    FIELD(COUNT, score.images),
    FIELD(COUNT, score.k),
    FIELD(REAL, score.loss),
    FIELD(REAL, score.top1),
    FIELD(REAL, score.top_k),
    FIELD(REAL, score.map50),
    FIELD(REAL, score.map50_95),
    // A field that a file lacks is 0.
    FIELD(HASH, pixels_fingerprint),
    FIELD(HASH, settings_fingerprint),
    FIELD(HASH, scoring_fingerprint),
    FIELD(REAL, first_loss),
    FIELD(COUNT, exploded_step),
    FIELD(COUNT, skipped_step),
    FIELD(REAL, best_second_score),
    FIELD(REAL, score.best_thresh),
    FIELD(REAL, score.best_f1),
    FIELD(COUNT, subdivisions),
    FIELD(REAL, score.interval[0]),
    FIELD(REAL, score.interval[1]),
    FIELD(REAL, score.balanced_accuracy),
    FIELD(REAL, score.macro_f1),
    FIELD(COUNT, favours_rare),
};
enum { VERSION_1_FIELDS = 22, VERSION_1_SCHEDULE_BYTES = 1024 };

static void add_hash(cJSON *parent, const char *key, uint64_t hash) {
    char text[24];
    snprintf(text, sizeof text, "%016" PRIx64, hash);
    json_add_string(parent, key, text);
}

static uint64_t hash_at(const cJSON *parent, const char *key) {
    return strtoull(json_string(parent, key), NULL, 16);
}

static void add_fields(cJSON *header, const RunState *state) {
    cJSON *object = json_add_object(header, "state");
    locale_t users = uselocale(plain_numbers());
    for (int i = 0; i < COUNT_OF(FIELDS); i++) {
        union {
            uint64_t bits;
            double real;
        } value = {0};
        char text[32];
        memcpy(&value, (const char *)state + FIELDS[i].offset, FIELDS[i].size);
        snprintf(text, sizeof text, "%.17g", value.real);
        if (FIELDS[i].kind == FIELD_HASH)
            add_hash(object, FIELDS[i].name, value.bits);
        else if (FIELDS[i].kind == FIELD_COUNT)
            json_add_number(object, FIELDS[i].name, value.bits);
        else
            json_add(object, FIELDS[i].name, isfinite(value.real) ? cJSON_CreateRaw(text) : cJSON_CreateNull());
    }
    uselocale(users);
    json_add_string(header, "schedule", state->schedule);
    json_add_string(header, "optimiser", optimiser_name(state->optimiser));
}

static void add_arrays(cJSON *header, const bool held[STATE_COUNT]) {
    cJSON *arrays = json_add_array(header, "arrays");
    for (State array = 0; array < STATE_COUNT; array++)
        if (held[array] && CHECKPOINT_ARRAYS[array])
            json_add_string(arrays, NULL, CHECKPOINT_ARRAYS[array]);
}

cJSON *header_of(const Network *network, const RunState *state, const bool held[STATE_COUNT]) {
    cJSON *header = cJSON_CreateObject();
    json_add_string(header, "release", TRAINER_VERSION);
    add_fields(header, state);
    add_arrays(header, held);
    cJSON *layers = json_add_array(header, "layers");
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        char meaning[MEANING_TEXT_BYTES];
        cJSON *object = json_add_object(layers, NULL);
        layer_meaning(layer, meaning);
        json_add_string(object, "type", layer->type->name);
        add_hash(object, "fingerprint", layer_fingerprint(layer));
        if (meaning[0])
            json_add_string(object, "meaning", meaning);
    }
    return header;
}

// Version 1 knew its optimiser only from the schedule's text, which a long list of steps cut off. It also kept saying
// that it was averaging after the average had replaced the weights.
static void mend_version_1(RunState *state, const bool held[STATE_COUNT]) {
    bool cut_off = strlen(state->schedule) == VERSION_1_SCHEDULE_BYTES - 1 && !strstr(state->schedule, " momentum=");
    bool adam = strstr(state->schedule, " adam=1") || (cut_off && held[STATE_SECOND_MOMENT]);
    state->optimiser = adam ? OPTIMISER_ADAM : OPTIMISER_SGD;
    const char *length = strstr(state->schedule, "max_batches=");
    if (length && state->step >= strtol(length + strlen("max_batches="), NULL, 10) - AVERAGE_ADOPTION_STEPS)
        state->averaging = false;
    state->first_loss = state->average_loss;
    state->best_second_score = state->score.best_thresh = state->score.best_f1 = NAN;
}

cJSON *header_from_version_1(FILE *stream) {
    static const State arrays[] = {STATE_PARAMETERS, STATE_VELOCITY, STATE_SECOND_MOMENT, STATE_AVERAGE};
    struct {
        uint64_t layer_count, array_bits, fields[VERSION_1_FIELDS];
        char schedule[VERSION_1_SCHEDULE_BYTES];
    } old;
    if (fread(&old, sizeof old, 1, stream) != 1 || !memchr(old.schedule, '\0', sizeof old.schedule) ||
        old.layer_count > MAX_SECTIONS || old.array_bits >> COUNT_OF(arrays))
        return NULL;
    RunState state = {0};
    bool held[STATE_COUNT] = {false};
    memcpy(state.schedule, old.schedule, sizeof old.schedule);
    for (int i = 0; i < VERSION_1_FIELDS; i++)
        memcpy((char *)&state + FIELDS[i].offset, &old.fields[i], FIELDS[i].size);
    for (int i = 0; i < COUNT_OF(arrays); i++)
        held[arrays[i]] = old.array_bits >> i & 1;
    mend_version_1(&state, held);
    cJSON *header = cJSON_CreateObject();
    add_fields(header, &state);
    add_arrays(header, held);
    cJSON *layers = json_add_array(header, "layers");
    for (uint64_t i = 0, fingerprint; i < old.layer_count && fread(&fingerprint, sizeof fingerprint, 1, stream) == 1;
         i++)
        add_hash(json_add_object(layers, NULL), "fingerprint", fingerprint);
    char *text = json_text(header, false); // Only parsing turns the exact values into numbers.
    cJSON_Delete(header);
    header = cJSON_Parse(text);
    free(text);
    return header;
}

bool header_fits(const cJSON *header, const Network *network) {
    const cJSON *layers = cJSON_GetObjectItem(header, "layers");
    const char *cfg = config_path(network->config);
    if (cJSON_GetArraySize(layers) != network->layer_count)
        return fail("it was made with other layers: %d of them, and %s has %d", cJSON_GetArraySize(layers), cfg,
                    network->layer_count);
    const Layer *layer = network->layers;
    EACH_JSON(saved, layers) {
        char meaning[MEANING_TEXT_BYTES];
        layer_meaning(layer, meaning);
        if (hash_at(saved, "fingerprint") != layer_fingerprint(layer))
            return fail("it was made with other layers: layer %d of %s, a [%s], or the size of its input has changed",
                        layer->index, cfg, layer->type->name);
        if (json_string(saved, "meaning")[0] && strcmp(json_string(saved, "meaning"), meaning) != 0)
            return fail("it was made with other layers: the [%s] at %s:%d had %s, and now has %s", layer->type->name,
                        cfg, section_line(layer->section, NULL), json_string(saved, "meaning"), meaning);
        layer++;
    }
    return true;
}

bool header_state(const cJSON *header, const Network *network, RunState *state) {
    const cJSON *object = cJSON_GetObjectItem(header, "state");
    *state =
        (RunState){.score.detector = network->detector, .optimiser = optimiser_named(json_string(header, "optimiser"))};
    snprintf(state->schedule, sizeof state->schedule, "%s", json_string(header, "schedule"));
    for (int i = 0; i < COUNT_OF(FIELDS); i++) {
        double real = cJSON_HasObjectItem(object, FIELDS[i].name) ? json_number(object, FIELDS[i].name) : 0;
        if (FIELDS[i].kind == FIELD_COUNT && !(real >= 0 && real < (FIELDS[i].size == sizeof(int) ? 0x1p31 : 0x1p53)))
            return false;
        uint64_t bits = FIELDS[i].kind == FIELD_COUNT ? (uint64_t)real : hash_at(object, FIELDS[i].name);
        memcpy((char *)state + FIELDS[i].offset, FIELDS[i].kind == FIELD_REAL ? (void *)&real : (void *)&bits,
               FIELDS[i].size);
    }
    TrainerScore *score = &state->score;
    if (score->images > 0 && score->interval[1] == 0) // The file has none of these.
        score->interval[0] = score->interval[1] = score->balanced_accuracy = score->macro_f1 = NAN;
    return cJSON_HasObjectItem(object, "step");
}
