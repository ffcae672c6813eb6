#include "cli/darknet/forms.h"

#include "base/text.h"

static TrainerStatus choose_device(Trainer *trainer, const Arguments *arguments) {
    const char *index = flag_value(arguments, "gpus") ? flag_value(arguments, "gpus") : flag_value(arguments, "i");
    int64_t number = -1;
    if (flag_value(arguments, "device") || (!index && !flag_value(arguments, "nogpu")))
        return TRAINER_OK;
    if (index && !parse_integer(index, &number))
        return usage_error("\"%s\" is not a GPU; give its number, such as 0", index);
    ShortText device;
    snprintf(device.text, sizeof device.text, "cuda:%lld", (long long)number);
    return trainer_set(trainer, "device", number < 0 || flag_value(arguments, "nogpu") ? "cpu" : device.text);
}

TrainerStatus apply_darknet_flags(Trainer *trainer, const Arguments *arguments, const char *data) {
    TrainerStatus status = trainer_set(trainer, "darknet", "1");
    if (status == TRAINER_OK && data && !flag_value(arguments, "data"))
        status = trainer_set(trainer, "data", data);
    return status == TRAINER_OK ? choose_device(trainer, arguments) : status;
}

Arguments without_data(const Arguments *arguments) {
    Arguments rest = *arguments;
    rest.words++;
    rest.word_count--;
    return rest;
}
