// Trains a classifier, and then prints the class of one image:
//
//     cc example.c $(pkg-config --cflags --libs trainer) -o example
//     ./example net.cfg photographs/ picture.jpg
#include <stdio.h>
#include <trainer.h>

static void show_warning(TrainerLevel level, const char *text, void *user) {
    (void)user;
    if (level == TRAINER_WARNING)
        fprintf(stderr, "warning: %s\n", text);
}

static TrainerStatus show_prediction(const TrainerPrediction *prediction, void *user) {
    (void)user;
    for (int i = 0; !prediction->detector && i < prediction->class_count; i++)
        if (prediction->probabilities[i] > 0.5f)
            printf("%s is %s\n", prediction->file, prediction->names[i]);
    return TRAINER_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: example CFG DATA IMAGE\n", stderr);
        return TRAINER_USAGE;
    }
    trainer_listen(show_warning, NULL, NULL);
    Trainer *trainer = trainer_new();
    const TrainerRun *run;
    bool ok = trainer && trainer_set(trainer, "threads", "2") == TRAINER_OK &&
              trainer_set(trainer, "data", argv[2]) == TRAINER_OK &&
              trainer_load(trainer, argv[1], NULL) == TRAINER_OK && trainer_train(trainer, &run) == TRAINER_OK;
    if (ok)
        printf("%lld steps, loss %.4f, saved as %s\n", (long long)run->steps, run->loss, run->weights);
    ok = ok && trainer_predict(trainer, argv[3], show_prediction, NULL) == TRAINER_OK;
    if (!ok)
        fprintf(stderr, "error: %s\n", trainer_error());
    trainer_free(trainer);
    return ok ? TRAINER_OK : TRAINER_ERROR;
}
