# A regression on a table, here the diabetes data that ships with scikit-learn:
#   python -c "from sklearn.datasets import load_diabetes as d; d(as_frame=True).frame.to_csv('diabetes.csv')"
#   bnode upload diabetes.csv
#   bnode run examples/table_regression.yaml -o diabetes.safetensors
name: table-regression
data: {dataset: diabetes, target: target, batch_size: 64, test: 0.2}
model:
  layers:
    - {type: augment, size: 6}
    - type: ode
      field:
        - {type: dense, units: 16, activation: tanh}
    - {type: dense, units: 1}
likelihood: {type: gaussian}
prior: {scale: 0.5, fan_in: true}
sampler: {type: sghmc}
run: {steps: 1000}
