# Run through ./build, which sets RELEASE and OUT and holds the lock.
TOOLS := ../../target/test-tools
CUDA := $(TOOLS)/cuda-$(RELEASE)
OBJ := $(OUT)/obj/$(RELEASE)
MAJOR := $(basename $(RELEASE))
# CUPTI 11 has the minor version in its soname.
SONAME := libcupti.so.$(if $(filter 11,$(MAJOR)),$(RELEASE),$(MAJOR))

# -fno-gnu-unique and -Bsymbolic keep two copies of libcupti in one process apart.
CXXFLAGS := -std=c++17 -O1 -g1 -fPIC -fvisibility=hidden -fno-gnu-unique -pthread \
	-Wall -Wextra -Werror -isystem $(CUDA)/include -I. -I$(OBJ) -DCUPTI_SONAME='"$(SONAME)"' \
	-DREAL_CUPTI_FOLDER='"$(abspath $(TOOLS)/cuda-13.0/lib)"'
SHARED := -shared -pthread -Wl,-Bsymbolic,-z,defs

objects = $(patsubst %.cpp,$(OBJ)/%.o,$(wildcard $(1)/*.cpp))

all: $(OUT)/driver/libcuda.so.1 $(OUT)/cupti/$(SONAME) $(OUT)/workload $(OUT)/constructor.so

# Starts again when the folder last held another release.
$(OBJ)/stamp:
	rm -rf $(OUT)/obj $(OUT)/driver $(OUT)/cupti
	mkdir -p $(OBJ)/driver $(OBJ)/cupti $(OBJ)/workload $(OUT)/driver $(OUT)/cupti
	touch $@

$(OBJ)/release.h: describe_release.py $(CUDA)/.stamp $(OBJ)/stamp
	python3 describe_release.py $(TOOLS) $(RELEASE) > $@

$(OBJ)/%.o: %.cpp $(OBJ)/release.h Makefile
	$(CXX) $(CXXFLAGS) -MMD -MP -c $< -o $@

$(OUT)/driver/libcuda.so.1: $(call objects,driver)
	$(CXX) $(SHARED) -Wl,-soname,libcuda.so.1 $^ -ldl -o $@

$(OUT)/cupti/$(SONAME): $(call objects,cupti)
	$(CXX) $(SHARED) -Wl,-soname,$(SONAME) $^ -ldl -o $@
	$(if $(filter 11,$(MAJOR)),ln -sf $(SONAME) $(OUT)/cupti/libcupti.so.11)

$(OUT)/workload: $(call objects,workload) $(OUT)/driver/libcuda.so.1
	$(CXX) -pthread $^ -ldl -o $@

$(OUT)/constructor.so: $(OBJ)/constructor.o $(OUT)/driver/libcuda.so.1
	$(CXX) $(SHARED) $^ -o $@

.DELETE_ON_ERROR:
-include $(wildcard $(OBJ)/*.d $(OBJ)/*/*.d)
