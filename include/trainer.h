// trainer: trains and runs darknet-style convolutional networks inside an explicit budget of threads.
//
//     Trainer *trainer = trainer_new();
//     trainer_set(trainer, "threads", "4");
//     trainer_load(trainer, "cfg/net.cfg", NULL);
//     trainer_train(trainer, &run);
//
// The library never prints and never exits. Use it from one thread at a time: all Trainers share the process's one team
// of threads. Results belong to their Trainer, and last until its next call. Later releases only add to this file.
#ifndef TRAINER_H
#define TRAINER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define TRAINER_VERSION "0.2.0"

// These are also the program's exit statuses.
typedef enum {
    TRAINER_OK = 0,
    TRAINER_ERROR = 1,
    TRAINER_USAGE = 2,   // an unknown option, or a value that it cannot take
    TRAINER_STOPPED = 75 // Training stopped early, with a good checkpoint.
} TrainerStatus;

typedef struct Trainer Trainer;

const char *trainer_version(void);
// Why this thread's last call failed, with the file, the line and the fix. It may have several lines.
const char *trainer_error(void);

Trainer *trainer_new(void); // NULL without memory
void trainer_free(Trainer *trainer);

// Options are the program's flags without their dashes, as docs/api.md lists them; one without a value takes "1" or
// "0", and NULL gives back the default. An option takes effect in the next call. Only trainer_load() and a successful
// training replace trained weights.
TrainerStatus trainer_set(Trainer *trainer, const char *option, const char *value);
// The value of an option that is a quantity: "mem" in bytes, "walltime" in seconds. NaN for any other option.
double trainer_get(const Trainer *trainer, const char *option);
// One line that describes the option, or NULL if there is no such option. `*value` names its value, as in "N" or
// "PATH", and is NULL for an option that takes "1" or "0".
const char *trainer_option_help(const char *option, const char **value);

typedef struct {
    const char *cfg, *data, *weights; // the files
    bool detector;
    int classes, classes_kept;   // The second have kept what the weights had learnt for them.
    int layers_kept, layers_new; // of those that have parameters
    int64_t training_images, validation_images;
    int width, height, batch, steps;
    double epochs, learning_rate;
} TrainerProject;

// Writes a cfg that fits the "data" option, with a .data file and starting weights beside it, and replaces no file. It
// also takes the options "epochs", "size" and "seed". `from` is a shipped network's name, or the path of a cfg or of a
// model file. Either it or `weights` may be NULL. A shipped network's weights are downloaded once, by running curl.
TrainerStatus trainer_new_project(Trainer *trainer, const char *cfg, const char *from, const char *weights,
                                  const TrainerProject **project);

// Reads the cfg. `weights` may be NULL, and is read when it is first needed. A model file may take the cfg's place.
TrainerStatus trainer_load(Trainer *trainer, const char *cfg, const char *weights);
// Whether the file is safetensors, by its name or by its first bytes.
bool trainer_is_model(const char *path);
// The data that training would read: the "data" option, or else the .data file beside the cfg.
TrainerStatus trainer_find_data(Trainer *trainer, const char **path);

typedef struct {
    int threads;
    const char *threads_source;
    int allocation;        // the cores that this process was granted
    const char *scheduler; // NULL outside a job
    size_t memory_bytes;
    const char *memory_source;
    const char *device;          // "cpu" or "cuda:0"
    const char *device_name;     // the maker's
    const char *libraries;       // the device's, with versions
    const char *fallback_reason; // why "auto" did not choose a GPU, or ""
    int device_count;            // of this kind
    const char *isa;             // of the CPU kernels: "avx512", "avx2", "neon" or "portable"
} TrainerInfo;

// Opens the device. It needs no cfg.
TrainerStatus trainer_info(Trainer *trainer, const TrainerInfo **info);

// Ratios are fractions. A figure that does not apply is NaN.
typedef struct {
    const char *name;
    int64_t truths;                          // its images, or its boxes
    int64_t true_positives, false_positives; // A detector counts those above the class's threshold.
    double precision, recall;                // A classifier's recall is its accuracy on this class.
    int64_t detections;
    double ap, ap50, ap50_95; // The first is at "iou-thresh".
    double mean_iou;
} TrainerClassScore;

enum { TRAINER_CURVE_POINTS = 51 };

typedef struct {
    bool detector;
    int64_t images;
    double loss, top1, top_k; // classifiers
    int k;
    double map50, map50_95;  // detectors
    TrainerClassScore total; // the classes' mean AP, and their pooled counts
    int class_count;         // 0 in the result of a run that had finished before
    const TrainerClassScore *classes;
    const int64_t *confusion;    // [true class][predicted class], for a classifier of up to 256 classes; else NULL
    double best_thresh, best_f1; // a detector's confidence threshold with the best F1 over all boxes, and that F1
    const float *curves; // [class][point]: a detector's precision at recalls from 0 to 1, at an IoU of 0.5; else NULL
    double interval[2];  // the 95% interval of top1, or of map50
    double balanced_accuracy, macro_f1; // a classifier's means over the classes that have images
    // For each class of a detector, the confidence threshold of its counts, and the one that suits these images best.
    // A classifier has only the first: on these images, its answers up to that confidence are worth a second look.
    const float *thresholds, *best_thresholds;
    int64_t trained_on; // the images that the weights were trained on, or copies of those
} TrainerScore;

// Scores the weights on the validation images.
TrainerStatus trainer_evaluate(Trainer *trainer, const TrainerScore **score);
// The same, and writes eval.html, with pictures of the worst mistakes, and eval.csv, with every answer, into a folder.
TrainerStatus trainer_save_evaluation(Trainer *trainer, const char *folder, const TrainerScore **score);

typedef struct {
    int64_t steps;         // of the whole run so far
    int64_t steps_trained; // by this call: 0 if the run had finished before
    double loss;           // the running average
    // Of this call. The last is CPU time over wall time.
    double seconds, images_per_second, cores_used;
    const TrainerScore *score; // the last validation's; NULL if there was none
    const char *weights;       // the path of the final weights, or of the last ones after a stop
    const char *bottleneck;    // one word for what limited the speed; "" if the run was too short to tell
    const char *verdict;       // the same as a sentence, with advice
    // Where `seconds` went: "reading", "decoding", "augmenting", "uploading", "computing", "exchanging", "validating",
    // "saving" and "other". The names are NULL if the run had finished before.
    struct {
        const char *name;
        double seconds;
    } split[9];
    int ranks; // Under MPI the cores used and the split are the first rank's. 0 if the run had finished before.
    int64_t score_step;       // the step that `score` is of, which after a stop may be before `steps`
    const char *best_weights; // the path of those with the best validation; NULL if there was none
    int64_t best_step;
    double best_score; // top-1, or mAP@0.5
    const char
        *learning; // "guessing", "overfitting", "improving", "settled" or "unknown"; "" if no step was ever trained
    const char *learning_verdict; // the same as a sentence, with the next thing to try
    const char *model;            // the path of the model file; NULL after a stop before the first validation
    // With the "folds" option, once all are done. The spread is the standard deviation of their scores.
    int fold_count;
    const double *fold_scores;
    double fold_mean, fold_spread, fold_interval[2];
    const char *suspects_page, *suspects_table; // the paths of the labels that may be wrong
} TrainerRun;

// Trains, fine-tunes or resumes. `result` is also set with TRAINER_STOPPED.
TrainerStatus trainer_train(Trainer *trainer, const TrainerRun **result);
// Makes training save and return TRAINER_STOPPED. Safe in a signal handler, and on any thread.
void trainer_stop(void);

typedef struct {
    size_t memory_bytes; // of the host, without the image cache
    size_t cache_bytes;  // what would hold every training image
    const char *folder;  // of the run's files
    const char *base;    // that their names start with
    size_t thread_bytes; // what each further thread would add to `memory_bytes`
} TrainerPlan;

// Checks the cfg, the weights and the labels, and works out what training would need. It writes nothing, and leaves
// the comparison with the memory that there is to the machine that trains.
TrainerStatus trainer_plan(Trainer *trainer, const TrainerPlan **plan);

typedef struct {
    const char *name;
    int64_t training, validation; // images, or a detector's boxes
} TrainerClassCount;

// Images that are the same picture.
typedef struct {
    int file_count;
    const char *const *files;
    bool across_split, different_labels;
} TrainerCopies;

typedef struct {
    int fault_count;
    const char *const *faults; // each with its file and its fix
    bool detector;
    int64_t training_images, validation_images;
    int class_count; // 0 if the data could not be listed
    const TrainerClassCount *classes;
    size_t memory_bytes, cache_bytes, gpu_bytes; // The first two are as in TrainerPlan.
    double images_per_second, run_seconds;       // from a few steps on this machine; NaN if it could take none
    // On a GPU, each layer is compared with the CPU. This is the worst of any tensor's largest difference over its
    // largest value; NaN on the CPU.
    double gpu_error;
    bool graph_replayed; // The GPU ran whole passes as one recorded graph.
    int copies_count;
    const TrainerCopies *copies;
} TrainerCheck;

// Decodes every image, tries the weights, the memory and the folder, and times a few steps. Faults are results, so the
// status is still TRAINER_OK. It writes only `preview`, if that is not NULL: augmented samples with their labels.
TrainerStatus trainer_check(Trainer *trainer, const char *preview, const TrainerCheck **result);

typedef struct {
    int class_index;
    float confidence;
    float x, y, w, h; // centre and size, as fractions of the image
} TrainerDetection;

typedef struct {
    const char *file;
    int width, height;
    bool detector;
    int class_count;
    const char *const *names;
    const float *probabilities; // a classifier's, in class order
    int detection_count;
    const TrainerDetection *detections; // most confident first
    int top;                            // the classes to show: the "top" option, else the .data file's, else 0
    const void *bytes;                  // of an image or a frame that has no file of its own; else NULL
    size_t size;
    bool unsure;                         // A classifier's best probability is not above its threshold.
    bool has_frames;                     // Some input of this call is a video.
    int64_t frame;                       // counted from 0 in its video; -1 for an image
    double seconds;                      // from the video's start
    const char *saved, *sorted, *labels; // the files that those options wrote for it; else NULL
    // With the "explain" option, where a classifier looked: rows of cells from 0 to 1. They cover `heat_box` of the
    // image.
    const float *heat;
    int heat_width, heat_height;
    float heat_box[4]; // as in TrainerDetection
} TrainerPrediction;

// Returns TRAINER_OK to continue; anything else ends the prediction with that status.
typedef TrainerStatus TrainerPredictionHandler(const TrainerPrediction *prediction, void *user);

// `path` is an image, a video, or a folder whose images are taken in sorted order. One of those that cannot be read
// gives a warning, and TRAINER_ERROR after the rest. A video needs the program ffmpeg.
TrainerStatus trainer_predict(Trainer *trainer, const char *path, TrainerPredictionHandler *handler, void *user);

// A path as for trainer_predict(). With `bytes` it is only a name, and those are the content of an image file. For
// plain RGB pixels, put the line "P6 WIDTH HEIGHT 255\n" before them.
typedef struct {
    const char *path;
    const void *bytes;
    size_t size;
} TrainerInput;

// The same for several inputs, in their order. It ends at the first that fails.
TrainerStatus trainer_predict_all(Trainer *trainer, const TrainerInput *inputs, int count,
                                  TrainerPredictionHandler *handler, void *user);
// Reads the weights, and gives the names that predictions will have.
TrainerStatus trainer_class_names(Trainer *trainer, const char *const **names, int *count);
// For use in the handler: the rows of `predict --csv`, or of `predict --counts`.
TrainerStatus trainer_csv_rows(Trainer *trainer, const TrainerPrediction *prediction, bool counts, bool with_heading,
                               const char **text);
// For use in the handler. The first draws boxes and names, into a JPEG or PNG by the extension; the second writes a
// detector's boxes as a label file. With a NULL path, that is the file which training reads for the image.
TrainerStatus trainer_save_picture(const TrainerPrediction *prediction, const char *path);
TrainerStatus trainer_save_labels(const TrainerPrediction *prediction, const char *path);

// Writes the weights in darknet's format. A `layers` above 0 keeps that many, as a backbone that has seen no images.
TrainerStatus trainer_save_weights(Trainer *trainer, const char *path, int layers);

// Writes the network and its weights as an ONNX model, which docs/export.md describes. With `with_resize` the model
// takes one picture of any size. A NULL `path` is that of the weights, ending in .onnx; `*written` is the one used.
TrainerStatus trainer_export(Trainer *trainer, const char *path, bool with_resize, const char **written);

// Reads the records of runs. Each path is a run's folder, one of its files, or the start of their names. `*json` is an
// array with an object for each run, as `trainer compare --json` prints. It also writes `page`, unless that is NULL.
TrainerStatus trainer_compare(Trainer *trainer, const char *const *paths, int count, const char *page,
                              const char **json);

// Scores two model files on the images of "data" that neither was trained on, and on the classes that both know.
// `*json` is the object that `trainer compare MODEL MODEL --data PATH --json` prints.
TrainerStatus trainer_compare_models(Trainer *trainer, const char *first, const char *second, const char **json);

typedef struct {
    int count;
    const float *sizes; // width and height of each, in pixels of the network, smallest first
    double mean_iou;
    int64_t boxes;
} TrainerAnchors;

// Anchors for the training boxes of "data", at a network's size. It needs no cfg.
TrainerStatus trainer_anchors(Trainer *trainer, int count, int width, int height, const TrainerAnchors **anchors);

typedef struct {
    int index;               // in the cfg; -1 for the input, and one past the last layer for the update
    const char *description; // with the layers that were fused into it
    double forward_seconds, backward_seconds, flop; // of one step
} TrainerLayerTiming;

typedef struct {
    int threads, batch, steps;
    double images_per_second;
    double step_seconds, fast_step_seconds, slow_step_seconds; // the median and the quartiles
    double flop_per_second;                                    // counted as for direct convolution
    double cores_used;
    size_t peak_resident_bytes;
    double run_seconds; // max_batches such steps
    bool with_data;
    int layer_count; // 0 without the "layers" option
    const TrainerLayerTiming *layers;
    double gpu_utilisation; // NaN where unknown
    size_t gpu_bytes;
    double cores_awaited; // as `cores_used`, for the time that threads were ready to run and had no core
    bool graph_replayed;  // A GPU ran every timed pass as one recorded graph.
} TrainerTiming;

// Times training steps, on random data unless "data" is set. The weights are read again afterwards.
TrainerStatus trainer_bench(Trainer *trainer, const TrainerTiming **timing);
// Writes a page of charts from the JSON that `trainer bench --json` prints.
TrainerStatus trainer_save_bench_page(const char *json, const char *path);

typedef enum { TRAINER_NOTE, TRAINER_WARNING } TrainerLevel;
typedef enum {
    TRAINER_STEPPED,   // after each update
    TRAINER_VALIDATED, // with `score`
    TRAINER_WORKING    // other long work: only `what`, `done` and `total`
} TrainerEvent;

typedef struct {
    TrainerEvent event;
    const char *what;
    int64_t done, total; // steps, or the work's items
    double loss, average_loss, rate;
    int64_t images; // seen so far
    double epochs;
    double step_seconds;
    double images_per_second, cores_used; // lately
    double seconds_left;
    double gpu_utilisation; // NaN where unknown
    size_t gpu_bytes;
    const TrainerScore *score;
    bool best; // The score is the best so far.
} TrainerProgress;

typedef void TrainerMessageHandler(TrainerLevel level, const char *text, void *user);
typedef void TrainerProgressHandler(const TrainerProgress *progress, void *user);

// For the whole process. Either may be NULL. They may be called on any thread of the team, but never two at once.
void trainer_listen(TrainerMessageHandler *message, TrainerProgressHandler *progress, void *user);

// Under mpirun or srun, joins the launcher's processes, which then share each run and each evaluation. Call it first.
TrainerStatus trainer_join_ranks(int *rank);
// Call it last, with how this process has fared; it returns the exit status. After a failure, one rank passes the error
// to `show`. If the other ranks then do not answer, MPI ends them all: this is the only call that may not return.
TrainerStatus trainer_leave_ranks(TrainerStatus status, void (*show)(const char *error));

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
