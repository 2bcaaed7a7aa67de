// The names by which a tuning file knows problems. Users store them, so their spelling must never change.
#pragma once

#include "core/problems.h"
#include "core/text.h"

Text gemm_key(const Gemm *gemm);
Text scaled_key(const ScaledGemm *gemm, int splits); // which is zero if the plan chooses
Text grouped_key(const ExpertGemms *gemms);
Text expert_layer_key(const ExpertLayer *layer);
Text conv_key(const Conv *conv);
